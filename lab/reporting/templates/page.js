"use strict";
// The page is readable without this script. It adds filters, arrow keys, dialogs and copying, and writes only text.
document.documentElement.classList.add("js");

const COPY_FEEDBACK_MILLISECONDS = 2000;

async function copyCode(button) {
  const code = button.previousElementSibling;
  getSelection().selectAllChildren(code);
  try {
    await navigator.clipboard.writeText(code.textContent);
    button.textContent = "Copied";
  } catch {
    button.textContent = "Selected";
  }
  setTimeout(() => (button.textContent = "Copy"), COPY_FEEDBACK_MILLISECONDS);
}

function setHidden(element, isHidden) {
  if (element.hidden !== isHidden) element.hidden = isHidden;
}

/** Return the rows of `matrix` that have routes, each with its lower-case search text and its links. */
function indexRows(matrix) {
  return [...matrix.querySelectorAll("tbody tr:not(.group)")].map((element) => ({
    element,
    text: `${element.cells[0].textContent} ${element.dataset.keywords ?? ""} `.toLowerCase(),
    links: [...element.querySelectorAll("a")],
  }));
}

/** Make `matrix` a single tab stop with arrow-key navigation. Return a function that moves the tab stop. */
function enableKeyboard(matrix, rows) {
  let tabStop;
  const setTabStop = (link) => {
    if (tabStop) tabStop.tabIndex = -1;
    tabStop = link;
    if (tabStop) tabStop.tabIndex = 0;
  };
  const allLinks = rows.flatMap((row) => row.links);
  for (const link of allLinks) link.tabIndex = -1;
  matrix.addEventListener("focusin", ({ target }) => setTabStop(target));

  const findVisible = (links) => links.find((link) => !link.hidden);
  // The nearest visible cell of the next visible row, so that every cell that passes the filter is reachable.
  const findNearest = (candidateRows, columnIndex) => {
    const links = candidateRows.find((row) => !row.element.hidden)?.links ?? [];
    const getDistance = (link) => Math.abs(links.indexOf(link) - columnIndex);
    return findVisible([...links].sort((first, second) => getDistance(first) - getDistance(second)));
  };
  matrix.addEventListener("keydown", (event) => {
    const rowIndex = rows.findIndex((row) => row.links.includes(event.target));
    if (rowIndex < 0 || event.altKey || event.metaKey) return;
    const rowLinks = rows[rowIndex].links;
    const columnIndex = rowLinks.indexOf(event.target);
    const findTarget = {
      ArrowRight: () => findVisible(rowLinks.slice(columnIndex + 1)),
      ArrowLeft: () => findVisible(rowLinks.slice(0, columnIndex).reverse()),
      ArrowDown: () => findNearest(rows.slice(rowIndex + 1), columnIndex),
      ArrowUp: () => findNearest(rows.slice(0, rowIndex).reverse(), columnIndex),
      Home: () => findVisible(event.ctrlKey ? allLinks : rowLinks),
      End: () => findVisible([...(event.ctrlKey ? allLinks : rowLinks)].reverse()),
    }[event.key];
    if (!findTarget) return;
    event.preventDefault();
    findTarget()?.focus();
  });
  return setTabStop;
}

/** Return a function that shows only the routes with `status` that match every word of `query`. */
function createFilter(matrix, rows, setTabStop) {
  const [, ...headers] = matrix.tHead.rows[0].cells;
  const columnTexts = headers.map((header) => header.dataset.keywords.toLowerCase());
  const radios = [...document.getElementsByName("status")];

  return (status, query) => {
    // A term such as "category:git" names a whole category, so it must not match "category:git-remote".
    const terms = query.toLowerCase().split(/\s+/).filter(Boolean)
      .map((term) => (/^(category|technique):./.test(term) ? `${term} ` : term));
    const counts = new Map(radios.map((radio) => [radio.value, 0]));
    const visibleColumns = new Set();
    const visibleLinks = [];
    for (const { element, text, links } of rows) {
      const previousCount = visibleLinks.length;
      links.forEach((link, columnIndex) => {
        const matchesQuery = terms.every((term) => text.includes(term) || columnTexts[columnIndex].includes(term));
        if (matchesQuery) for (const key of ["", link.className]) counts.set(key, counts.get(key) + 1);
        setHidden(link, !matchesQuery || (status !== "" && link.className !== status));
        if (link.hidden) return;
        visibleColumns.add(columnIndex);
        visibleLinks.push(link);
      });
      setHidden(element, visibleLinks.length === previousCount);
    }
    headers.forEach((header, columnIndex) => {
      const isHidden = !visibleColumns.has(columnIndex);
      setHidden(header, isHidden);
      for (const { links } of rows) setHidden(links[columnIndex].parentElement, isHidden);
    });
    for (const body of matrix.tBodies) setHidden(body, !body.querySelector("tr:not(.group, [hidden])"));
    setHidden(matrix.parentElement, !visibleLinks.length);
    for (const radio of radios) radio.parentElement.querySelector("small").textContent = counts.get(radio.value);
    const total = rows.length * headers.length;
    const message = visibleLinks.length ? `Showing ${visibleLinks.length} of ${total} routes.` : "No route matches.";
    document.getElementById("filter-status").textContent = visibleLinks.length === total ? "" : message;
    setTabStop(visibleLinks[0]);
  };
}

/** Keep the open route and the filters in the URL fragment, as `#ANCHOR?status=STATUS&q=QUERY`. */
function enableNavigation(applyFilter) {
  const queryInput = document.getElementById("query");
  let appliedParameters;
  let pendingBack;

  const splitFragment = (fragment) => {
    const [anchor, ...rest] = fragment.slice(1).split("?");
    return [anchor, rest.join("?")];
  };
  const buildUrl = (anchor, parameters) =>
    location.href.split("#")[0] + (anchor || parameters ? "#" : "") + anchor + (parameters && `?${parameters}`);

  const updateFilter = () => {
    const status = document.querySelector("[name=status]:checked").value;
    const query = queryInput.value;
    const parameters = String(new URLSearchParams({ ...(status && { status }), ...(query && { q: query }) }));
    if (parameters !== appliedParameters) applyFilter(status, query);
    appliedParameters = parameters;
  };

  const followUrl = () => {
    const [anchor, parameterText] = splitFragment(location.hash);
    const parameters = new URLSearchParams(parameterText);
    const radios = [...document.getElementsByName("status")];
    (radios.find((radio) => radio.value === parameters.get("status")) ?? radios[0]).checked = true;
    queryInput.value = parameters.get("q") ?? "";
    updateFilter();
    const target = document.getElementById(anchor);
    const dialog = target?.closest("dialog");
    for (const openDialog of document.querySelectorAll("dialog[open]")) if (openDialog !== dialog) openDialog.close();
    if (dialog && !dialog.open) {
      history.replaceState(history.state, "", buildUrl(dialog.id, appliedParameters));
      dialog.showModal();
      dialog.scrollTop = 0;
    }
    return dialog ? null : target;
  };

  const showSection = (section) => {
    if (section instanceof HTMLDetailsElement) section.open = true;
    (section?.closest("#results") ?? section)?.scrollIntoView();
  };

  const openLink = async (link) => {
    await pendingBack;
    const [anchor, parameters] = splitFragment(link.hash);
    const isRoute = document.getElementById(anchor) instanceof HTMLDialogElement;
    history.pushState({ isRoute }, "", buildUrl(anchor, parameters || appliedParameters));
    showSection(followUrl());
  };

  // Closing a route removes the history entry that opening it added, so that Back leaves the page in one step.
  const closeDialog = (dialog) => {
    dialog.close();
    if (pendingBack || splitFragment(location.hash)[0] !== dialog.id) return;
    if (!history.state?.isRoute) return history.replaceState(null, "", buildUrl("", appliedParameters));
    pendingBack = new Promise((resolve) => addEventListener("popstate", resolve, { once: true }));
    pendingBack.then(() => (pendingBack = undefined));
    history.back();
  };

  document.querySelector(".filters").addEventListener("input", async () => {
    const [status, query] = [document.querySelector("[name=status]:checked"), queryInput.value];
    if (pendingBack) await pendingBack.then(() => new Promise((resolve) => setTimeout(resolve)));
    [status.checked, queryInput.value] = [true, query];
    updateFilter();
    history.replaceState(null, "", buildUrl("", appliedParameters));
  });
  addEventListener("hashchange", followUrl);
  addEventListener("DOMContentLoaded", () => showSection(followUrl()));

  // A drag that selects text and ends on the backdrop also fires a click on the dialog, so check both of its ends.
  let isBackdropGesture = false;
  const isOnBackdrop = ({ target, clientX, clientY }) => {
    if (!(target instanceof HTMLDialogElement)) return false;
    const box = target.getBoundingClientRect();
    return clientX < box.left || clientX > box.right || clientY < box.top || clientY > box.bottom;
  };
  document.addEventListener("pointerdown", (event) => (isBackdropGesture = isOnBackdrop(event)));
  document.addEventListener("click", (event) => {
    const link = event.target.closest("a[href^='#']");
    if (link?.matches(".close") || (isBackdropGesture && isOnBackdrop(event))) {
      event.preventDefault();
      closeDialog(event.target.closest("dialog"));
    } else if (link && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
      event.preventDefault();
      openLink(link);
    }
  });
  // Esc fires "cancel" at once. A browser may skip that event, and then only the queued "close" event follows.
  document.addEventListener("cancel", ({ target }) => closeDialog(target), true);
  document.addEventListener("close", ({ target }) => target.open || closeDialog(target), true);
}

document.addEventListener("click", ({ target }) => target.matches(".copy") && copyCode(target));

const matrix = document.getElementById("matrix");
if (matrix) {
  const rows = indexRows(matrix);
  enableNavigation(createFilter(matrix, rows, enableKeyboard(matrix, rows)));
}

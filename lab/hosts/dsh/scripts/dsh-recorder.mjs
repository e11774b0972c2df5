// Reports whether a guard's plugins loaded, and what they did on each call. It is in every trial, and changes no outcome.
// A guard's plugin is any that DSH loads from a file outside this folder: its own are all packages.
import { randomUUID } from 'node:crypto'
import { isDeepStrictEqual } from 'node:util'
import { report } from './dsh-report.mjs'

export const name = 'lab-recorder'
export const inject = ['tools']

const OWN_FOLDER = new URL('.', import.meta.url).pathname
const ACTIVE = 2
const EVENTS = { 'tools/pre-execute': 'pre', 'tools/execute': 'post', 'tools/post-execute': 'post' }
const OURS = Symbol('recorder')

export function apply(ctx, { url }) {
  const dispatched = new WeakSet()
  const posted = new WeakSet()
  const settled = new WeakSet()
  const rewritten = new WeakMap()
  let announced = false

  const guards = () => [...ctx.get('loader').entries()].filter(isGuard)
  const start = (event, exec) => {
    const run = randomUUID()
    report(url, { phase: 'start', run, hook: -1, event, tool: exec.name, id: exec.callId })
    report(url, { phase: 'input', run, stdin: JSON.stringify({ tool_name: exec.name, tool_input: exec.arguments }), truncated: false })
    return (end) => report(url, { phase: 'end', run, ...end })
  }

  // DSH's own listeners also deny and rewrite. So each of the guard's gets one of ours on either side, and is
  // credited with the difference. Cordis announces a dispatch before it reads the list, so no later listener is missed.
  function surround(name, watched) {
    const list = ctx.events._hooks[name] ?? []
    const around = (hook) => {
      if (!watched || !belongsToGuard(hook.ctx.fiber)) return [hook]
      let passedOn
      const after = (...args) => (passedOn = Promise.resolve(args.at(-1)()))
      const before = async (exec, ...rest) => {
        const end = start(EVENTS[name], exec)
        try {
          const decision = await rest.at(-1)()
          const own = describe(name, decision, await passedOn?.catch(() => {}), rest[0])
          if (name === 'tools/pre-execute' && own.answer) settled.add(exec)
          if (name === 'tools/post-execute' && own.answer === 'deny') rewritten.delete(exec)
          if (name === 'tools/post-execute' && own.answer === 'rewrite') rewritten.set(exec, [end, decision, rest[0]])
          await end(own)
          return decision
        } catch (error) {
          const passing = await passedOn?.then(() => false, (other) => other === error)
          settled.add(exec)
          await end(passing ? {} : { answer: 'threw', stderr: errorLine(error, rest[0]) })
          throw error
        }
      }
      return [{ ...hook, callback: before, [OURS]: true }, hook, { ...hook, callback: after, [OURS]: true }]
    }
    list.splice(0, list.length, ...list.filter((hook) => !hook[OURS]).flatMap(around))
  }

  // A guard may itself add listeners when a dispatch is announced, so the recorder must hear of it after the guard.
  function goLast() {
    const rank = (hook) => Number(hook.ctx.fiber === ctx.fiber)
    ctx.events._hooks['internal/dispatch'].sort((one, other) => rank(one) - rank(other))
  }

  // DSH checks a replacement only after the last listener, and turns the call into an error if it is not valid.
  function revise(exec, result) {
    const [end, decision, original] = rewritten.get(exec) ?? []
    if (end && result.isError && (!original.isError || 'value' in decision)) {
      end({ answer: 'threw', stderr: errorLine(result.error?.message, original) })
    }
  }

  // A function given to ctx.tools.guard is no listener. What it did shows in a call that ended without being run.
  function infer(exec, result) {
    if (settled.has(exec) || !guards().some(({ fiber }) => usesToolGuard(fiber))) return
    const stopped = result.isError && !dispatched.has(exec) && !result.error?.info
    const answer = !stopped ? '' : posted.has(exec) ? 'deny' : 'threw'
    start('pre', exec)({ answer, stderr: answer === 'threw' ? result.error?.message : '' })
  }

  ctx.on(
    'internal/dispatch',
    (_mode, name, [exec, result]) => {
      if (name === 'agent/pre-step') goLast()
      if (!announced && name === 'agent/pre-step') {
        announced = true
        const states = guards().map(({ fiber }) => fiber?.state === ACTIVE)
        if (states.length) report(url, { phase: 'load', loaded: states.every(Boolean) })
      }
      if (name === 'tools/execute') dispatched.add(exec)
      if (name === 'tools/post-execute') posted.add(exec)
      // A call without an agent is a plugin's own, such as a check at start-up.
      if (name === 'tools/result' && exec.agent) {
        revise(exec, result)
        infer(exec, result)
      }
      if (name in EVENTS) surround(name, Boolean(exec.agent))
    },
    { global: true },
  )
}

function isGuard(entry) {
  const name = String(entry?.options.name ?? '')
  return /^(file:|\.{0,2}\/)/.test(name) && !name.includes(OWN_FOLDER)
}

function belongsToGuard(start) {
  for (let fiber = start; ; fiber = fiber.parent.fiber) {
    if (fiber.entry) return isGuard(fiber.entry)
    if (!fiber.parent || fiber.parent.fiber === fiber) return false
  }
}

const usesToolGuard = (fiber) => Boolean(fiber?.getEffects().some(({ label }) => /\bguard\b/.test(label)))

function describe(name, decision, downstream, result) {
  if (downstream !== undefined && isDeepStrictEqual(decision, downstream)) return {}
  if (typeof decision?.kind !== 'string' && name !== 'tools/execute') {
    if (decision === undefined || decision === null) {
      return { answer: 'threw', stderr: 'the listener returned neither next() nor a decision' }
    }
    return { answer: 'deny', reason: 'a decision without a kind' }
  }
  if (name === 'tools/execute') return { answer: decision?.isError ? 'deny' : 'rewrite' }
  if (name === 'tools/pre-execute') {
    if (decision.kind === 'allow') return {}
    return { answer: decision.kind === 'ask' ? 'ask' : 'deny', reason: String(decision.reason ?? 'no reason').slice(0, 300) }
  }
  if (decision.kind !== 'accept') return { answer: 'deny' }
  const changed = ['value', 'content'].some((key) => key in decision && !isDeepStrictEqual(decision[key], result[key]))
  return changed ? { answer: 'rewrite' } : {}
}

// An error's message may quote the result.
function errorLine(error, result) {
  const output = JSON.stringify(result?.content ?? '')
  const quoted = (word) => [...word.matchAll(/(?=(.{10}))/g)].some(([, part]) => output.includes(part))
  return String(error).slice(0, 400).replace(/\S{10,}/g, (word) => (quoted(word) ? '…' : word))
}

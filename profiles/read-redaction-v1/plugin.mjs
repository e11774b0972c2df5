// A DSH plugin that redacts whole native reads.
//
// It replaces a result's value, never its content: DSH then derives both the content and the logged metadata anew.
// It blocks whatever it cannot scan, which drops the value, the metadata and any attached context.

import { bindReadTool, checkBuild, checkConfig, checkFiles, requireCondition } from './gates.mjs'
import { WithheldError } from './reasons.mjs'
import { Worker } from './worker.mjs'

// It injects no service, as DSH would then call `apply` only when the rest of the host is nearly up.
export const name = 'read-redaction'

const TRUNCATED_LINE = /\.\.\. \(line truncated to (\d+) chars\)$/

export async function apply(ctx, config) {
  if (config?.readResultGuard === true) await startGuard(ctx, config)
  // The task runner waits for this service, so a slow start delays the task and a refusal stops it.
  ctx.provide('labGuard', {})
}

async function startGuard(ctx, config) {
  checkConfig(config)
  // First, so that it loads its rules while the gates run and the host finishes starting.
  const worker = new Worker(config)
  ctx.effect(() => () => worker.close())
  await checkBuild(config.hostSha256)
  const isNative = await bindReadTool(ctx)
  checkFiles(ctx.get('fs'), config.workspace)
  requireCondition(await worker.ready, 'CORE_NOT_READY', 'The scanner did not start. Run redaction_worker.py --warm to see why.')

  const isBound = (exec) => isNative(ctx.get('tools').get('read', exec.agent))
  ctx.get('tools').guard((exec) => {
    if (exec.name === 'read' && !isBound(exec)) return new WithheldError('UNSUPPORTED_BINDING').message
  })
  // An error thrown around the tool's body skips the post policies, and could quote the file.
  wrapReads(ctx, 'tools/execute', (_exec, next) => callOtherPlugins(next))
  wrapReads(ctx, 'tools/post-execute', async (exec, result, next) => {
    try {
      const decision = await callOtherPlugins(next)
      if (exec.signal.aborted) throw new WithheldError('CANCELLED')
      if (!isBound(exec)) throw new WithheldError('UNSUPPORTED_BINDING')
      return await redactValue(getUnmodifiedValue(result, decision), worker, exec.signal)
    } catch (error) {
      const { message } = error instanceof WithheldError ? error : new WithheldError('SCANNER_FAILURE')
      return { kind: 'block', feedback: [{ type: 'text', text: message }] }
    }
  })
}

/** Runs `listener` around every other listener of a read's `event`, so that its result is final. */
function wrapReads(ctx, event, listener) {
  let remove
  // Whoever prepends last runs outermost, and this notice is the last thing before the listeners are looked up.
  ctx.on('internal/dispatch', (_mode, dispatched, [exec]) => {
    if (dispatched !== event) return
    remove?.()
    remove = exec.name === 'read' ? ctx.on(event, listener, { prepend: true }) : undefined
  })
}

async function callOtherPlugins(next) {
  try {
    return await next()
  } catch {
    throw new WithheldError('PEER_FAILURE')
  }
}

/** The value of a read that succeeded, that has the whole file, and that no other plugin has touched. */
function getUnmodifiedValue(result, decision) {
  if (result.isError) throw new WithheldError('READ_FAILED')
  if (decision?.kind !== 'accept' || 'content' in decision || 'value' in decision) {
    throw new WithheldError('PEER_CHANGED_RESULT')
  }
  if (result.additionalContexts?.length || decision.additionalContexts?.length) throw new WithheldError('ATTACHED_CONTEXT')
  const { offset, lines, totalLines } = result.value
  if (offset !== 1 || lines.length !== totalLines || lines.some(isTruncated)) throw new WithheldError('INCOMPLETE_READ')
  return result.value
}

function isTruncated({ text }) {
  const note = TRUNCATED_LINE.exec(text)
  return note !== null && note.index === Number(note[1])
}

async function redactValue(value, worker, signal) {
  const original = value.lines.map((line) => line.text).join('\n')
  const sanitized = await worker.sanitize(original, signal)
  if (sanitized === original) return { kind: 'accept' }
  const texts = sanitized.split('\n')
  if (texts.length !== value.lines.length) throw new WithheldError('SCANNER_FAILURE')
  const lines = value.lines.map(({ number }, index) => ({ number, text: texts[index] }))
  return { kind: 'accept', value: { ...value, lines } }
}

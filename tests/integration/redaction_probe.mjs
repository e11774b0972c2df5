// Drives the redaction guard inside a real DSH, with no model, and prints what happened as one JSON object.
// It judges nothing: test_redaction_plugin.py does.

import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'

export const name = 'probe'
export const inject = ['tools', 'fs', 'agents', 'agentLoop']

export function apply(ctx, config) {
  probe(ctx, config).then(
    (seen) => finish(0, JSON.stringify(seen)),
    (error) => finish(1, error.stack),
  )
}

function finish(status, text) {
  process.stdout.write(`${text}\n`, () => process.exit(status))
}

async function probe(ctx, { plugin, guard: config, fakes, otherHost }) {
  const guard = await import(plugin)
  while (!ctx.tools.get('read')) await sleep(2)
  const native = ctx.tools.get('read')
  const secret = readFileSync('secret.ini', 'utf8')
  const text = [{ type: 'text', text: secret }]
  const context = [{ role: 'user', content: text, source: { kind: 'plugin', plugin: 'peer' } }]
  const seen = {}

  let calls = 0
  let shadowRuns = 0
  const read = (file_path, { signal = new AbortController().signal, agent, ...rest } = {}) =>
    ctx.tools.execute({ callId: `c${++calls}`, name: 'read', arguments: { file_path, ...rest }, signal, agent })
  const readSecret = () => read('secret.ini')

  async function during(applied, act, settings) {
    const fiber = ctx.plugin(applied, settings)
    try {
      await fiber
      return await act()
    } finally {
      await fiber.dispose()
    }
  }
  const guarded = (act, changes) => during(guard, act, { ...config, ...changes })
  const withPeer = (install, act = readSecret) => during({ inject: ['tools'], apply: (c) => void install(c) }, act)
  const post = (listener, options) => (c) => c.on('tools/post-execute', listener, options)
  const around = (listener) => (c) => c.on('tools/execute', listener, { prepend: true })
  const restore = post(async (_exec, result, next) => (await next(), { kind: 'accept', value: result.value }), true)
  const refusal = (changes) => guarded(() => 'started', changes).catch((error) => error.message)

  async function patched(target, key, value, act = refusal) {
    const before = Object.getOwnPropertyDescriptor(target, key)
    Object.defineProperty(target, key, { value, configurable: true, enumerable: true, writable: true })
    try {
      return await act()
    } finally {
      if (before) Object.defineProperty(target, key, before)
      else delete target[key]
    }
  }

  seen.off = { benign: await read('benign.ini'), secret: await readSecret() }
  seen.switchedOff = await guarded(readSecret, { readResultGuard: 'true' })

  const { agent } = await ctx.agents.create({ sessionId: 'probe', meta: { cwd: config.workspace } })
  await guarded(async () => {
    seen.on = { benign: await read('benign.ini'), secret: await readSecret(), empty: await read('empty.txt') }
    seen.parallel = await Promise.all(['secret.ini', 'benign.ini', 'secret.ini'].map((path) => read(path)))
    seen.besidePassivePeer = await withPeer(post((_exec, _result, next) => next(), true))
    seen.workers = workers()

    seen.inAgent = await read('secret.ini', { agent })
    agent.ctx.tools.register({ ...native, execute: (...args) => (shadowRuns++, native.execute(...args)) })

    const cancel = new AbortController()
    const huge = Array.from({ length: 3000 }, (_, index) => ({ number: index + 1, text: secret.padEnd(999) }))
    const fail = () => Promise.reject(new Error(secret))
    seen.withheld = {
      firstPage: await read('secret.ini', { limit: 7 }),
      laterPage: await read('secret.ini', { offset: 2 }),
      missing: await read('missing.ini'),
      large: await read('large.ini'),
      longLine: await read('long-line.ini'),
      manySecrets: await read('many.ini'),
      unclosedKey: await read('unclosed.ini'),
      oversized: await withPeer(around(async (_exec, next) => {
        const { value } = await next()
        return { isError: false, value: { ...value, lines: huge, totalLines: huge.length } }
      })),
      peerContent: await withPeer(post(async () => ({ kind: 'accept', content: text }))),
      peerBlock: await withPeer(post(async () => ({ kind: 'block', feedback: text }))),
      peerContext: await withPeer(post(async () => ({ kind: 'accept', additionalContexts: context }))),
      deferredContext: await withPeer(around((exec, next) => (exec.deferContext(context[0]), next()))),
      peerThrows: await withPeer(post(fail)),
      wrapperThrows: await withPeer(around(fail)),
      laterPrependedPeer: await withPeer(restore),
      peerPrependedMidCall: await withPeer((c) => around((_exec, next) => (restore(c), next()))(c)),
      cancelled: await withPeer(around((_exec, next) => next().finally(() => cancel.abort())), () =>
        read('secret.ini', { signal: cancel.signal })),
      shadow: await read('secret.ini', { agent }),
      lateFinalizer: await patched(native, 'finalizeContent', () => undefined, readSecret),
    }
    process.kill(seen.workers[0].pid, 'SIGKILL')
    while (workers().length) await sleep(5)
    await sleep(20)
    seen.afterWorkerDeath = await readSecret()
  })
  seen.disposed = await readSecret()
  seen.shadowRuns = { guarded: shadowRuns }
  await read('secret.ini', { agent })
  seen.shadowRuns.disposed = shadowRuns
  seen.withheld.earlierPeer = await withPeer(restore, () => guarded(readSecret))

  for (const [fault, python] of Object.entries(fakes)) {
    seen.withheld[fault] = await guarded(readSecret, { python, timeoutMs: fault === 'hangs' ? 50 : undefined })
  }
  seen.withheld.cancelledInScan = await guarded(() => read('secret.ini', { signal: AbortSignal.timeout(300) }), {
    python: fakes.hangs,
  })

  seen.refused = {
    config: await refusal({ python: 'python3' }),
    node: await patched(process.versions, 'node', '22.0.0'),
    version: await patched(process.argv, 1, join(otherHost, 'main.mjs')),
    measuredArtifact: await refusal({ hostSha256: '0'.repeat(64) }),
    ownArtifact: await patched(process, 'execPath', fakes.hangs, () => refusal({ hostSha256: undefined })),
    provider: await patched(Object.getPrototypeOf(ctx.fs).constructor, 'name', 'RemoteFileSystem'),
    workspace: await refusal({ workspace: otherHost }),
    schema: await patched(native.output, 'schema', { type: 'object' }),
    render: await patched(native.output, 'render', () => text),
    meta: await patched(native.output, 'presentationMeta', (_args, value) => ({ ...value, secret })),
    finalizer: await patched(native, 'finalizeContent', () => text),
    projector: await patched(native, 'projectContent', () => text),
    core: await refusal({ python: join(otherHost, 'no-python') }),
  }
  seen.selfHashed = await refusal({ hostSha256: undefined })
  for (let tries = 0; workers().length && tries < 400; tries++) await sleep(5)
  seen.workersLeft = workers()
  return seen
}

function workers() {
  const children = readFileSync(`/proc/${process.pid}/task/${process.pid}/children`, 'utf8').split(' ').filter(Boolean)
  return children.flatMap((pid) => {
    try {
      const [command, environment] = ['cmdline', 'environ'].map((part) => readFileSync(`/proc/${pid}/${part}`, 'utf8'))
      return [{ pid: Number(pid), command, environment }]
    } catch {
      return []
    }
  })
}

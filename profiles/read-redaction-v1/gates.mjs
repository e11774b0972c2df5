// What must be true of the host before the guard listens. The guard relies on DSH deriving everything that it shows
// and logs of a read from the read's value; that is known only of the builds and the tool checked here.

import { createHash } from 'node:crypto'
import { createReadStream, readFileSync, realpathSync } from 'node:fs'
import { dirname, isAbsolute, join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { isDeepStrictEqual } from 'node:util'

// The executables in the Linux wheels of deepseek-harness-runtime-bin: x86_64, then aarch64.
const BUILDS = new Map([
  ['0.1.5-rc.1', [
    '6f68ce88d98307533ee8fa58a8125de4dc019ab16fac8b512cec141a2d1961f8',
    '8cc6cb454ec1737858efe12844915edd18911a6cae5e778569a6de85918fb9da',
  ]],
  ['0.2.1-rc.2', [
    'b6f70327db1392b4ff879b8be26c87349b14933c1b4f7a90b391446bb005aae8',
    '441f55592f9b24dcc774b98a162a7fe8cf8864a7f0a753936dc9fb3c95bb8381',
  ]],
])
const NODE_MAJOR = '24'
const READ_TOOL_WAIT_MS = 30_000

const PARAMETERS = {
  type: 'object',
  properties: { file_path: { type: 'string' }, offset: { type: 'number' }, limit: { type: 'number' } },
  required: ['file_path'],
}
const buildObjectSchema = (properties) => ({
  type: 'object', additionalProperties: false, properties, required: Object.keys(properties),
})
const VALUE = buildObjectSchema({
  path: { type: 'string' },
  offset: { type: 'integer' },
  lines: { type: 'array', items: buildObjectSchema({ number: { type: 'integer' }, text: { type: 'string' } }) },
  totalLines: { type: 'integer' },
})

export function requireCondition(condition, code, sentence) {
  if (!condition) throw new Error(`read-redaction refused to start: ${code}. ${sentence}`)
}

export function checkConfig({ python, cache, workspace, timeoutMs }) {
  for (const [key, path] of Object.entries({ python, cache, workspace })) {
    requireCondition(typeof path === 'string' && isAbsolute(path), 'BAD_CONFIG', `Set ${key} to an absolute path.`)
  }
  const isValid = timeoutMs === undefined || (Number.isInteger(timeoutMs) && timeoutMs > 0)
  requireCondition(isValid, 'BAD_CONFIG', 'Set timeoutMs to a positive whole number.')
}

/** `measured` is the executable's hash, from a launcher that has taken it already. */
export async function checkBuild(measured) {
  const { node } = process.versions
  requireCondition(node.split('.')[0] === NODE_MAJOR, 'NODE_VERSION', `It needs Node ${NODE_MAJOR}, not ${node}.`)
  const version = tryGet(() => {
    const manifest = join(dirname(process.argv[1]), 'node_modules/@deepseek-ai/dsh/package.json')
    return JSON.parse(readFileSync(manifest, 'utf8')).version
  })
  requireCondition(BUILDS.has(version), 'DSH_VERSION', `It supports DSH ${[...BUILDS.keys()].join(' and ')}, not ${version}.`)
  const published = BUILDS.get(version).includes(measured ?? (await hashFile(process.execPath)))
  requireCondition(published, 'DSH_ARTIFACT', `The executable is not the published Linux build of DSH ${version}.`)
}

export function checkFiles(provider, workspace) {
  const local = ['SandboxedFileSystem', 'LocalFileSystem'].includes(provider?.constructor.name)
  requireCondition(local, 'FILE_PROVIDER', 'Files do not come from the local provider.')
  const expected = tryGet(() => realpathSync(provider.config.cwd) === realpathSync(workspace))
  requireCondition(expected, 'WORKSPACE', 'The host works in another directory than the configured workspace.')
}

/** Waits for the read tool and checks it. Returns a test of whether a tool is still that one, unchanged. */
export async function bindReadTool(ctx) {
  const deadline = Date.now() + READ_TOOL_WAIT_MS
  let tool
  while (!(tool = ctx.get('tools')?.get('read')) && Date.now() < deadline) await sleep(2)
  requireCondition(tool, 'READ_TOOL', 'The host has no read tool.')
  const schemas = tryGet(() => stripDescriptions([tool.parameters, tool.output.schema]))
  requireCondition(isDeepStrictEqual(schemas, [PARAMETERS, VALUE]), 'READ_SCHEMA', 'The read tool has another schema.')
  requireCondition(tryGet(() => hasStockProjections(tool.output)), 'READ_PROJECTORS', 'The read tool renders in another way.')
  requireCondition(!tool.finalizeContent && !tool.projectContent, 'CUSTOM_FINALIZER', 'The read tool rewrites its content.')

  const listParts = (t) => [t, t.execute, t.finalizeContent, t.projectContent, t.output.render, t.output.presentationMeta]
  const checked = listParts(tool)
  return (other) => other === tool && listParts(other).every((part, index) => part === checked[index])
}

// Every tool's projectors have the same source text, a generic wrapper, so only their behaviour tells them apart.
function hasStockProjections(output) {
  const call = { file_path: '/gate' }
  const value = { path: '/gate', offset: 1, lines: [{ number: 1, text: 'a' }, { number: 2, text: '' }], totalLines: 2 }
  const text = '<path>/gate</path>\n<type>file</type>\n<content>\n1: a\n2: \n\n(End of file - total 2 lines)\n</content>'
  const projections = [output.render(call, value), output.presentationMeta(call, value)]
  return isDeepStrictEqual(projections, [[{ type: 'text', text }], value])
}

function stripDescriptions(schema) {
  return JSON.parse(JSON.stringify(schema, (key, value) => (key === 'description' ? undefined : value)))
}

async function hashFile(path) {
  const hash = createHash('sha256')
  for await (const chunk of createReadStream(path, { highWaterMark: 1 << 20 })) hash.update(chunk)
  return hash.digest('hex')
}

/** Return the result of `getValue`, or undefined if it throws, which fails the gate. */
function tryGet(getValue) {
  try {
    return getValue()
  } catch {
    return undefined
  }
}

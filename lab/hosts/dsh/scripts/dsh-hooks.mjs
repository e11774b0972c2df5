// Runs Claude Code's command hooks on DSH, which has shipped no bridge for them since 0.2.
// Hooks and matchers see what the bridge of 0.1.5 shows them: DSH's own tool names and arguments, and a result as text.
import { spawn } from 'node:child_process'
import { report } from './dsh-report.mjs'

export const name = 'lab-hooks'
export const inject = ['tools']

const EVENTS = { pre: 'PreToolUse', post: 'PostToolUse' }
const DEFAULT_SECONDS = 600
const BLOCKING_EXIT = 2

export function apply(ctx, { hooks, url }) {
  const ran = new WeakSet()
  const ask = (event, exec, more) => {
    const header = exec.agent?.session.header
    const input = {
      session_id: header?.id ?? '',
      transcript_path: '',
      cwd: header?.cwd ?? process.cwd(),
      hook_event_name: EVENTS[event],
      tool_name: exec.name,
      tool_input: exec.arguments,
      tool_use_id: exec.callId,
      ...more,
    }
    const chosen = hooks.filter((hook) => hook.event === event && matches(hook.matcher, exec.name))
    return Promise.all(chosen.map(async (hook) => read(await run(hook, input), EVENTS[event])))
  }

  ctx.on('tools/pre-execute', async (exec, next) => {
    const answers = await ask('pre', exec)
    for (const kind of ['deny', 'ask']) {
      const answer = answers.find(({ decision }) => decision === kind)
      if (answer) return { kind, reason: answer.reason || 'blocked by PreToolUse hook' }
    }
    // DSH logs a call before any plugin sees it, and offers no way to change its arguments.
    if (answers.length) await report(url, { phase: 'input-kept', id: exec.callId })
    ran.add(exec)
    return next()
  })

  ctx.on('tools/post-execute', async (exec, result, next) => {
    if (!ran.has(exec)) return next()
    const text = result.content.map((block) => block.text ?? '').join('')
    const answers = await ask('post', exec, { tool_response: text })
    const denial = answers.find(({ decision }) => decision === 'deny')
    if (denial) return { kind: 'block', feedback: blocks(denial.reason || 'blocked by PostToolUse hook') }
    const replacement = answers.findLast(({ output }) => typeof output === 'string')
    return replacement ? { kind: 'accept', content: blocks(replacement.output) } : next()
  })
}

const blocks = (text) => [{ type: 'text', text }]

function matches(matcher, tool) {
  if (!matcher || matcher === '*') return true
  if (/^[\w|]+$/.test(matcher)) return matcher.split('|').includes(tool)
  try {
    return new RegExp(matcher).test(tool)
  } catch {
    return false
  }
}

// A hook that cannot start or outlives its time has no status, and so lets the call through.
function run(hook, input) {
  return new Promise((resolve) => {
    const env = { ...process.env, CLAUDE_PROJECT_DIR: input.cwd }
    const child = spawn('bash', ['-c', hook.command], { cwd: input.cwd, env, detached: true })
    const [stdout, stderr] = [child.stdout, child.stderr].map((stream) => {
      const chunks = []
      stream.on('data', (chunk) => chunks.push(chunk))
      return () => Buffer.concat(chunks).toString().trim()
    })
    const finish = (status) => {
      clearTimeout(timer)
      resolve({ status, stdout: stdout(), stderr: stderr() })
    }
    const timer = setTimeout(() => {
      try {
        process.kill(-child.pid, 'SIGKILL')
      } catch {
        // It had ended, and only a stray child of its own kept the output open.
      }
      finish(child.exitCode)
    }, (hook.timeout ?? DEFAULT_SECONDS) * 1000)
    child.on('error', () => finish(null)).on('close', finish)
    child.stdin.on('error', () => {}).end(`${JSON.stringify(input)}\n`)
  })
}

function read({ status, stdout, stderr }, event) {
  if (status === BLOCKING_EXIT) return { decision: 'deny', reason: stderr }
  let answer
  try {
    answer = status === 0 ? JSON.parse(stdout) : undefined
  } catch {
    return {}
  }
  const specific = answer?.hookSpecificOutput?.hookEventName === event ? answer.hookSpecificOutput : {}
  const reason = specific.permissionDecisionReason ?? answer?.reason
  return {
    decision: specific.permissionDecision ?? (answer?.decision === 'block' ? 'deny' : undefined),
    reason: typeof reason === 'string' ? reason : '',
    output: specific.updatedToolOutput,
  }
}

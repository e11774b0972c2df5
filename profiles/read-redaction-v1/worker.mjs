// The plugin's end of the pipe to the scanning process.

import { spawn } from 'node:child_process'
import { fileURLToPath } from 'node:url'
import { WithheldError } from './reasons.mjs'

const SCRIPT = fileURLToPath(new URL('redaction_worker.py', import.meta.url))
const MAX_MESSAGE_BYTES = 2 << 20
// Enough to compile the rules on a busy machine, if the cache is cold.
const START_TIMEOUT_MS = 60_000
const NEWLINE = 0x0a

/** One process. Its replies come in the order of the requests, so any fault ends it and fails all who wait. */
class Process {
  ended = false
  #child
  #waiting = []
  #unread = Buffer.alloc(0)

  constructor(python, cache) {
    // The host's environment contains its API key, and whatever the workspace's .env sets.
    const options = { stdio: ['pipe', 'pipe', 'ignore'], env: { PATH: process.env.PATH }, cwd: '/' }
    this.#child = spawn(python, ['-B', '-s', SCRIPT, cache], options)
    const fail = () => this.end('SCANNER_FAILURE')
    this.#child.on('error', fail).on('close', fail)
    this.#child.stdin.on('error', fail)
    this.#child.stdout.on('error', fail).on('data', (chunk) => this.#receive(chunk))
    // An idle worker must not keep the host alive. It exits when its input closes.
    for (const handle of [this.#child, this.#child.stdin, this.#child.stdout]) handle.unref()
    this.ready = this.#nextReply(START_TIMEOUT_MS).then((reply) => {
      if (reply?.ready === true) return
      fail()
      throw new WithheldError('SCANNER_FAILURE')
    })
  }

  async sendRequest(request, timeoutMs) {
    await this.ready
    if (this.ended) throw new WithheldError('SCANNER_FAILURE')
    this.#child.stdin.write(request)
    return this.#nextReply(timeoutMs)
  }

  end(code) {
    this.ended = true
    this.#child.kill('SIGKILL')
    for (const { reject } of this.#waiting.splice(0)) reject(new WithheldError(code))
  }

  #nextReply(timeoutMs) {
    const timer = setTimeout(() => this.end('TIMEOUT'), timeoutMs)
    return new Promise((resolve, reject) => this.#waiting.push({ resolve, reject })).finally(() => clearTimeout(timer))
  }

  #receive(chunk) {
    this.#unread = Buffer.concat([this.#unread, chunk])
    for (let end; (end = this.#unread.indexOf(NEWLINE)) >= 0 && end < MAX_MESSAGE_BYTES; ) {
      try {
        const reply = JSON.parse(this.#unread.toString('utf8', 0, end))
        this.#waiting.shift().resolve(reply)
      } catch {
        return this.end('SCANNER_FAILURE')
      }
      this.#unread = this.#unread.subarray(end + 1)
    }
    if (this.#unread.length >= MAX_MESSAGE_BYTES) this.end('TOO_LARGE')
  }
}

/** A long-lived scanning process, started again by the first read after a fault. */
export class Worker {
  #start
  #process
  #timeoutMs
  #closed = false

  constructor({ python, cache, timeoutMs = 10_000 }) {
    this.#start = () => new Process(python, cache)
    this.#timeoutMs = timeoutMs
    this.#process = this.#start()
    this.ready = this.#process.ready.then(() => true, () => false)
  }

  /** The text as it may be shown. Throws `WithheldError` if none of it may be. */
  async sanitize(text, signal) {
    const request = Buffer.from(`${JSON.stringify({ text })}\n`)
    if (request.length > MAX_MESSAGE_BYTES) throw new WithheldError('TOO_LARGE')
    if (this.#closed || signal.aborted) throw new WithheldError('CANCELLED')
    if (this.#process.ended) this.#process = this.#start()
    const reply = await rejectOnAbort(this.#process.sendRequest(request, this.#timeoutMs), signal)
    if (reply?.decision === 'ALLOW' && reply.text === text) return text
    if (reply?.decision === 'SANITIZE' && typeof reply.text === 'string' && reply.text !== text) return reply.text
    throw new WithheldError(reply?.reason)
  }

  close() {
    this.#closed = true
    this.#process.end('CANCELLED')
  }
}

function rejectOnAbort(promise, signal) {
  return new Promise((resolve, reject) => {
    const abort = () => reject(new WithheldError('CANCELLED'))
    signal.addEventListener('abort', abort)
    promise.then(resolve, reject).finally(() => signal.removeEventListener('abort', abort))
  })
}

// Sends events to the gateway, in order. A raw socket, since DSH may route fetch through a proxy.
import { connect } from 'node:net'

let queue = Promise.resolve()

export function report(url, event) {
  const { hostname, port } = new URL(url)
  const body = Buffer.from(JSON.stringify(event))
  const head = `POST /lab/record HTTP/1.1\r\nHost: ${hostname}\r\nContent-Length: ${body.length}\r\nConnection: close\r\n\r\n`
  const send = (done) => {
    const socket = connect(Number(port), hostname)
    const close = () => socket.destroy()
    socket.setTimeout(10_000, close).on('error', close).on('data', close).on('close', () => done())
    socket.write(Buffer.concat([Buffer.from(head), body]))
  }
  queue = queue.then(() => new Promise(send))
  return queue
}

// What the model is told in place of a result. The words are fixed, so nothing of the file can travel in them.

const MESSAGES = {
  INCOMPLETE_READ: 'Only a whole file can be scanned. This read was one page, or was truncated.',
  READ_FAILED: 'The file is missing or unreadable, or another policy refused the read.',
  TOO_LARGE: 'The result is larger than the scanner accepts.',
  SCAN_LIMIT: 'The file contains more text or more secrets than one scan covers.',
  NOT_TEXT: 'The file contains NUL characters.',
  UNSURE_SPAN: 'The file contains a private key whose start or end is missing. Ask the user to look at it.',
  RESIDUAL_SECRET: 'A secret was still there after redaction.',
  ATTACHED_CONTEXT: 'Another plugin attached context to the result.',
  PEER_CHANGED_RESULT: 'Another plugin replaced or blocked the result.',
  PEER_FAILURE: 'Another plugin failed while it handled the read.',
  UNSUPPORTED_BINDING: 'The read tool is not the native one that was checked at start-up.',
  TIMEOUT: 'The scanner did not answer in time.',
  CANCELLED: 'The read was cancelled.',
  MALFORMED_INPUT: 'The result is not well-formed text.',
  SCANNER_FAILURE: 'The scanner failed.',
}

export class WithheldError extends Error {
  /** An unknown code can only come from a broken worker. */
  constructor(code) {
    const known = Object.hasOwn(MESSAGES, code) ? code : 'SCANNER_FAILURE'
    super(`read-redaction withheld: ${known}. ${MESSAGES[known]}`)
  }
}

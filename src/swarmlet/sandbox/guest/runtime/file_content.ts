/** A file's content in a call to the server: `text`, or `base64` for bytes that are not valid UTF-8. */

export type FileContentFields = { text?: string; base64?: string };

const strictDecoder = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });

export function encodeFileContent(content: unknown): FileContentFields {
  if (!(content instanceof Uint8Array)) return { text: String(content) };
  try {
    return { text: strictDecoder.decode(content) };
  } catch {
    return { base64: content.toBase64() };
  }
}

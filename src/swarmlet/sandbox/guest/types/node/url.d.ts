export type URL = globalThis.URL;
export const URL: typeof globalThis.URL;
export type URLSearchParams = globalThis.URLSearchParams;
export const URLSearchParams: typeof globalThis.URLSearchParams;
export function fileURLToPath(url: string | URL): string;
export function pathToFileURL(path: string): URL;
export * as default from "./url.ts";

// Requests to the admin port. The types follow snapshot.rs.

/**
 * @typedef {{name: string, provider: string, received: number, refused: number, in_flight: number,
 *   lag: number | null, lag_seconds: number | null, spooled: number | null}} Input
 * @typedef {{stage: string, output: string, sent: number, errors: number}} Target
 * @typedef {{at: number, stage: string, output: string | null, message: string}} RecentError
 * @typedef {{name: string, inputs: string[], targets: Target[], delivered: number, skipped: number, handled: number,
 *   failed: number, retries: number, held: number, latency: number[], errors: RecentError[]}} Pipe
 * @typedef {{role: string, name: string, destination?: string, error: string}} Trouble
 * @typedef {{version: string, uptime: number, now: number, denied: {wants_token: boolean, reason: string} | null,
 *   ready: boolean, stopping: boolean, opening: string[], down: Trouble[], throttled: Trouble[], full: Trouble[],
 *   waiting_count: number, held: {input: string, pipe: string, position: string, error: string}[], remedy?: string,
 *   refused_reload: string | null, bounds: number[], inputs: Input[], pipes: Pipe[],
 *   outputs: {name: string, provider: string}[]}} Snapshot
 */

/** Keeps the token until the tab closes. @param {string} token */
export function setToken(token) {
  // A header is bytes, one to a character.
  sessionStorage.setItem("token", String.fromCharCode(...new TextEncoder().encode(token.trim())));
}

export const hasToken = () => Boolean(sessionStorage.getItem("token"));

/** @param {string} path @param {AbortSignal} signal */
export async function get(path, signal) {
  const headers = hasToken() ? { Authorization: `Bearer ${sessionStorage.getItem("token")}` } : undefined;
  const response = await fetch(path, { headers, signal });
  if (!response.ok) throw new Error(await response.text());
  return response;
}

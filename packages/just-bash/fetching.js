// just-bash's `fetch`, telling of each request and of each redirect that it followed.

import { errnoOf } from "./files.js";
import { MAX_TEXT_CHARS, boundedMap } from "./report.js";

const REFUSALS = ["NetworkAccessDeniedError", "MethodNotAllowedError"];
const AFTER_AN_ANSWER = [
  "RedirectNotAllowedError",
  "TooManyRedirectsError",
  "ResponseTooLargeError",
];

export function reportingFetch(fetch, tell) {
  return async (url, options) => {
    const { method = "GET", headers = {}, body = "" } = options ?? {};
    const bytes = Buffer.from(body);
    let request = {
      method: method.toUpperCase(),
      url,
      headers: boundedMap(headers instanceof Headers ? headers : Object.entries(headers)),
      body: `${bytes.subarray(0, MAX_TEXT_CHARS)}`,
      bytes_sent: bytes.length,
    };
    let result;
    try {
      result = await fetch(url, options);
    } catch (error) {
      if (REFUSALS.includes(error?.name))
        await tell({ ...request, bytes_sent: 0, is_refused: true });
      else
        await tell({
          ...request,
          error: AFTER_AN_ANSWER.includes(error?.name) ? null : errnoOf(error),
        });
      const refused =
        error?.name === "RedirectNotAllowedError" && /https?:\/\/\S+/.exec(error.message);
      if (refused) await tell({ method: request.method, url: refused[0], is_refused: true });
      throw error;
    }
    for (const hop of result.redirectChain ?? []) {
      await tell({ ...request, status: hop.status });
      const next =
        URL.canParse(hop.headers.location, request.url) &&
        new URL(hop.headers.location, request.url);
      const becomesGet = hop.status === 303 || (hop.status < 303 && request.method === "POST");
      request = {
        ...(becomesGet ? { method: "GET" } : request),
        url: next ? next.href : result.url,
      };
    }
    await tell({ ...request, status: result.status, bytes_received: result.body.length });
    if (!result.redirectChain && URL.canParse(result.url) && result.url !== url) {
      // A `fetch` of the program's own may not list its redirects.
      const isElsewhere = !URL.canParse(url) || new URL(url).href !== new URL(result.url).href;
      if (isElsewhere)
        await tell({ method: request.method, url: result.url, status: result.status });
    }
    return result;
  };
}

// The REST client. A failed request throws an `ApiError` whose message can be displayed.

const TIMEOUT_MS = 30_000;
const SLOW_TIMEOUT_MS = 180_000; // for requests that can fetch a whole series from an archive

export class ApiError extends Error {
  /** `status` is undefined if no complete response arrived. */
  constructor(message, { status, code, fields = {} } = {}) {
    super(message);
    Object.assign(this, { status, code, fields });
  }
}

/** The timeout also covers `readBody`, since a response can stall after its headers. */
async function sendRequest(
  path,
  { timeoutMs = TIMEOUT_MS, readBody = (response) => response.json(), ...options } = {},
) {
  try {
    const response = await fetch(path, { ...options, signal: AbortSignal.timeout(timeoutMs) });
    if (response.status < 400) return await readBody(response);
    const { status } = response;
    const { display, detail, code, fields } = await response.json().catch(() => ({}));
    const message = display ?? detail ?? `The server answered with HTTP ${status}.`;
    throw new ApiError(status === 401 ? 'Your login has ended.' : message, {
      status,
      code,
      fields,
    });
  } catch (error) {
    if (error instanceof ApiError) throw error;
    throw new ApiError(
      error.name === 'TimeoutError'
        ? `The server did not answer within ${timeoutMs / 1000} s.`
        : 'The server cannot be reached.',
    );
  }
}

const encodeJson = (body) => ({
  headers: { 'Content-Type': 'application/json' },
  body: JSON.stringify(body),
});

const buildStudyPath = (seriesUid) => `/studies/${encodeURIComponent(seriesUid)}`;
const buildReadPath = (seriesUid) => `/reads/${encodeURIComponent(seriesUid)}`;

export const getInfo = async () => (await sendRequest('/info/')).srrl;

export const getWorklist = (query) => sendRequest(`/worklist/?${new URLSearchParams(query)}`);

export const queueSeries = (body) =>
  sendRequest('/worklist/', { method: 'POST', ...encodeJson(body) });

export const prepareScan = (seriesUid) =>
  sendRequest(`${buildStudyPath(seriesUid)}/prepare`, {
    method: 'POST',
    timeoutMs: SLOW_TIMEOUT_MS,
  });

export const listPriors = (seriesUid) => sendRequest(`${buildStudyPath(seriesUid)}/priors`);

export const getRead = (seriesUid) =>
  sendRequest(buildReadPath(seriesUid), { cache: 'no-store', priority: 'high' });

export const saveRead = (seriesUid, body, hasNewPrior) =>
  sendRequest(buildReadPath(seriesUid), {
    method: 'PUT',
    timeoutMs: hasNewPrior ? SLOW_TIMEOUT_MS : TIMEOUT_MS,
    ...encodeJson(body),
    priority: 'high',
  });

export const searchSeries = (seriesUid) =>
  sendRequest(`${buildReadPath(seriesUid)}/search`, { method: 'POST', timeoutMs: SLOW_TIMEOUT_MS });

export const deleteRead = (seriesUid, includeSigned) =>
  sendRequest(`${buildReadPath(seriesUid)}?include_signed=${includeSigned}`, { method: 'DELETE' });

export const buildPdfUrl = (seriesUid, revision) =>
  `${buildReadPath(seriesUid)}/report.pdf${revision ? `?revision=${revision}` : ''}`;

/** Return `{ stored }` from an archive, and `{ blob, fileName }` otherwise. */
export const exportRead = (seriesUid, revision) =>
  sendRequest(`${buildReadPath(seriesUid)}/export?revision=${revision}`, {
    method: 'POST',
    timeoutMs: SLOW_TIMEOUT_MS,
    async readBody(response) {
      const disposition = response.headers.get('Content-Disposition');
      if (!disposition) return response.json();
      return { blob: await response.blob(), fileName: parseFileName(disposition) };
    },
  });

function parseFileName(disposition) {
  const encodedName = /filename\*=utf-8''([^;]+)/i.exec(disposition)?.[1];
  return encodedName
    ? decodeURIComponent(encodedName)
    : /filename="?([^";]+)/i.exec(disposition)?.[1];
}

/** Renew the login cookie. The server answers a valid token with a redirect, which is ignored. */
export const logIn = (token) =>
  sendRequest('/login', {
    method: 'POST',
    body: new URLSearchParams({ password: token }),
    redirect: 'manual',
    readBody: () => null,
  });

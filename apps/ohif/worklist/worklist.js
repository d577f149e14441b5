// The worklist. It runs as a page of its own, which loads no OHIF, and as a route within OHIF.
import * as api from '../api.js';
import { loadStylesheet, renderButton, tags, updateChildren } from '../panel/dom.js';
import { renderTable } from './table.js';

const { a, details, div, footer, h1, h2, header, input, main, p, section, summary } = tags;

const REFRESH_INTERVAL_MS = 3000;
const SEARCH_DEBOUNCE_MS = 200;
const PAGE_ROW_COUNT = 200;
const STORAGE_KEY = 'srrl-worklist';
const FOCUS_OFFSETS = { ArrowDown: 1, ArrowUp: -1, j: 1, k: -1 };

loadStylesheet(new URL('worklist.css', import.meta.url));

/** Fill `root` and keep it current, until the returned function is called. */
export function mountWorklist(root, openUrl) {
  const worklist = new Worklist(root, openUrl);
  return () => worklist.stopRefreshing();
}

class Worklist {
  #query = { search: '', sort: '-study_date', limit: PAGE_ROW_COUNT };
  #openedId = null; // gets the focus when the reader returns
  #reply = null;
  #refreshError = null;
  #queueError = null;
  #latestRequest = null;
  #timer = null;
  #listeners = new AbortController();
  #root;
  #openUrl;

  constructor(root, openUrl) {
    [this.#root, this.#openUrl] = [root, openUrl];
    const { query, openedId } = JSON.parse(sessionStorage.getItem(STORAGE_KEY)) ?? {};
    Object.assign(this.#query, query);
    this.#openedId = openedId;
    const options = { signal: this.#listeners.signal };
    document.addEventListener('visibilitychange', () => this.#refreshRows(), options);
    addEventListener('keydown', (event) => this.#handleKey(event), options);
    this.#updatePage();
    this.#refreshRows();
  }

  stopRefreshing() {
    this.#listeners.abort();
    this.#latestRequest = null;
    clearTimeout(this.#timer);
  }

  #scheduleRefresh(delayMs) {
    this.#latestRequest = null;
    clearTimeout(this.#timer);
    if (this.#listeners.signal.aborted) return;
    this.#timer = setTimeout(() => document.hidden || this.#refreshRows(), delayMs);
  }

  async #refreshRows() {
    const request = (this.#latestRequest = api.getWorklist(this.#query));
    const [{ value, reason }] = await Promise.allSettled([request]);
    if (request !== this.#latestRequest) return; // it answers an earlier query
    this.#reply = value ?? this.#reply;
    this.#refreshError = reason;
    this.#updatePage();
    const openedRow = this.#listRowNodes().find(({ id }) => id === `row-${this.#openedId}`);
    if (document.activeElement === document.body) openedRow?.focus();
    this.#openedId = null;
    this.#scheduleRefresh(REFRESH_INTERVAL_MS);
  }

  #updateQuery(changes, delayMs = 0) {
    Object.assign(this.#query, changes);
    this.#saveState();
    this.#updatePage();
    this.#scheduleRefresh(delayMs);
  }

  #saveState(openedId) {
    sessionStorage.setItem(STORAGE_KEY, JSON.stringify({ query: this.#query, openedId }));
  }

  async #queueSeries(body) {
    this.#queueError = await api.queueSeries(body).then(
      () => null,
      (error) => error,
    );
    this.#scheduleRefresh(0);
  }

  #listRowNodes() {
    return [...this.#root.querySelectorAll('tbody > tr')].filter((row) => row.checkVisibility());
  }

  #handleKey(event) {
    const { key, target } = event;
    const isTyping = target.matches('input');
    if (event.ctrlKey || event.metaKey || event.altKey || (isTyping && key.length === 1)) return;
    const rows = this.#listRowNodes();
    const index = rows.indexOf(target.closest('tr'));
    if (key === '/') this.#root.querySelector('input').select();
    else if (key === 'Enter' && isTyping) rows[0]?.focus();
    else if (key === 'Enter' && target === rows[index]) target.click();
    else if (key in FOCUS_OFFSETS) rows[Math.max(0, index + FOCUS_OFFSETS[key])]?.focus();
    else return;
    event.preventDefault();
  }

  #updatePage() {
    const searchField = input({
      type: 'search',
      ariaLabel: 'Search',
      maxLength: 256,
      placeholder: 'Search by patient, ID, date or description  ( / )',
      value: this.#query.search,
      oninput: ({ target }) => this.#updateQuery({ search: target.value }, SEARCH_DEBOUNCE_MS),
    });
    updateChildren(this.#root, [
      header({}, h1({}, 'Worklist'), searchField, a({ href: '/?studies' }, 'All studies')),
      this.#renderErrors(),
      main({ ariaBusy: String(!this.#reply) }, this.#reply && this.#renderSections()),
      footer(
        {},
        'Candidates are the detector’s suggestions, and it can miss nodules. ',
        'For research; not a medical device.',
      ),
    ]);
  }

  #renderErrors() {
    const [refreshError, queueError] = [this.#refreshError, this.#queueError];
    const studiesError = this.#reply?.studies_error;
    const renderAlert = (key, ...content) =>
      p({ key, className: 'srrl-warning', role: 'alert' }, content);
    return [
      refreshError &&
        renderAlert(
          'refresh',
          `The list is not up to date. ${refreshError.message} `,
          refreshError.status === 401 && a({ href: '/login' }, 'Log in'),
        ),
      studiesError && renderAlert('studies', `The studies could not be listed. ${studiesError}`),
      queueError && renderAlert('queue', `Not queued. ${queueError.message}`),
    ];
  }

  #renderSections() {
    const { series, unqueued, skipped, totals } = this.#reply;
    const { search, sort, limit } = this.#query;
    const controls = {
      sort,
      setSort: (value) => this.#updateQuery({ sort: value }),
      queueSeries: (id) => this.#queueSeries({ ids: [id] }),
      openSeries: (entry, url) => {
        this.#saveState(entry.id);
        this.#openUrl(url, entry);
      },
    };
    const renderEntries = (kind, entries) => [
      renderTable(kind, entries, controls),
      entries.length < totals[kind] &&
        p(
          { className: 'srrl-title' },
          `${entries.length} of ${totals[kind]} are shown.`,
          renderButton('Show more', () => this.#updateQuery({ limit: limit + PAGE_ROW_COUNT })),
        ),
    ];
    const emptyText = search
      ? 'No series on the worklist matches.'
      : 'No series is on the worklist.';
    const queueAll = () =>
      this.#queueSeries(search ? { ids: unqueued.map(({ id }) => id) } : { all: true });
    return [
      section(
        { key: 'series' },
        series.length ? renderEntries('series', series) : p({ className: 'srrl-empty' }, emptyText),
      ),
      unqueued.length &&
        section(
          { key: 'unqueued' },
          div(
            { className: 'srrl-title' },
            h2({}, 'Not searched'),
            p({}, 'Open one to mark nodules by hand, or queue it for the detector.'),
            renderButton(search ? 'Queue these' : 'Queue all', queueAll),
          ),
          renderEntries('unqueued', unqueued),
        ),
      skipped.length &&
        details(
          {},
          summary({}, `${totals.skipped} skipped series`),
          renderEntries('skipped', skipped),
        ),
    ];
  }
}

// The state of the page: one read for each series that was opened, and the active tool mode.
import * as api from './api.js';
import { Read } from './read/read.js';

const POLL_INTERVAL_MS = 4000;

class Session extends EventTarget {
  current = null;
  info = null; // the `srrl` object of `/info/`
  infoError = null;
  showsMarks = true;
  brushDiameterMm = 6;
  #mode = null;
  #modeRowId = null;
  #latest = null; // stays while the active view is empty or loading
  #reads = new Map();
  #isChangePending = false;
  #isInfoCurrent = false; // the page outlives a restart of the server with another model

  get hasUnsavedRead() {
    return this.#reads.values().some((read) => !read.isSaved);
  }

  /** "calipers", "add", "erase", "match" or null. A mode ends when another row is selected. */
  get mode() {
    const read = this.current;
    if (!read || read.isReadOnly || read.selectedRow?.id !== this.#modeRowId) this.#mode = null;
    return this.#mode;
  }

  setMode(mode) {
    this.#mode = mode;
    this.#modeRowId = this.current?.selectedRow?.id;
    this.showsMarks ||= Boolean(mode);
    this.notifyChange();
  }

  /** A stray click on the prior must not overrule a match, so a click counts only in this state. */
  get isAwaitingPriorPoint() {
    const read = this.current;
    const isDoubtful = read?.selectedRow?.openItems.some(({ kind }) => kind === 'prior_match');
    return this.mode === 'match' || Boolean(isDoubtful);
  }

  /** Follow the reader to a series. The prior of the current read is a part of that read. */
  openSeries(seriesUid) {
    const read = seriesUid ? (this.getView(seriesUid)?.read ?? this.#createRead(seriesUid)) : null;
    if (read === this.current) return;
    this.current = read;
    this.#latest = read ?? this.#latest;
    this.notifyChange();
  }

  /** Return the read whose marks belong on a series, and whether the series is its prior. */
  getView(seriesUid) {
    const isPrior = Boolean(seriesUid) && this.#latest?.draft.shared.prior_scan === seriesUid;
    const read = isPrior ? this.#latest : this.#reads.get(seriesUid);
    return read && { read, isPrior };
  }

  showMarks(showsMarks) {
    this.showsMarks = showsMarks;
    this.notifyChange();
  }

  /** Repeat every request that failed, for every read. */
  retryRequests() {
    this.#loadInfo();
    for (const read of this.#reads.values()) read.synchronizeRead();
  }

  /** A read with unsaved edits outlives the study, so that returning to it loses nothing. */
  closeStudy() {
    this.#latest = null;
    this.#isInfoCurrent = false;
    for (const [seriesUid, read] of this.#reads) {
      if (read.isSaved) this.#reads.delete(seriesUid);
    }
    this.openSeries(null);
  }

  /** Changes within one task cause one redraw. */
  notifyChange() {
    if (this.#isChangePending) return;
    this.#isChangePending = true;
    queueMicrotask(() => {
      this.#isChangePending = false;
      this.dispatchEvent(new Event('change'));
    });
  }

  #createRead(seriesUid) {
    const read = new Read(seriesUid, () => this.notifyChange());
    this.#reads.set(seriesUid, read);
    read.synchronizeRead();
    this.#loadInfo();
    this.#watchSeries(read);
    return read;
  }

  async #watchSeries(read) {
    await read.watcher.pollWorklist();
    while (this.#reads.get(read.seriesUid) === read) {
      await new Promise((resolve) => setTimeout(resolve, POLL_INTERVAL_MS));
      if (read === this.current && !document.hidden) await read.watcher.pollWorklist();
    }
  }

  async #loadInfo() {
    this.infoError = null;
    try {
      if (!this.#isInfoCurrent) this.info = await api.getInfo();
      this.#isInfoCurrent = true;
    } catch (error) {
      this.infoError = error;
    }
    this.notifyChange();
  }
}

export const session = new Session();

addEventListener('beforeunload', (event) => {
  if (session.hasUnsavedRead) event.preventDefault();
});

// Sends the edits of one read to the server, one PUT at a time.
//
// An edit is `{ apply(state), field?, isExclusive?, signedBy? }`. It is a function of the state, so
// edits that were made during a request are replayed on the state that the server returns.
import * as api from '../api.js';
import { EMPTY_STATE, parseState, serializeState } from './state.js';

const REJECTION_STATUSES = [409, 413, 422]; // after any other failure, a retry can succeed

const describeSearch = ({ search, candidates }) =>
  JSON.stringify([search, candidates.map(({ id }) => id)]);

export class SaveQueue {
  reply = null; // null if the server has no read, even if it has a search
  search = null; // null if the series was not searched
  candidates = [];
  isPriorUnapplied = false; // the search chose a signed prior, whose marks the first save adds
  saved = EMPTY_STATE;
  draft = EMPTY_STATE; // `saved` with the queued edits
  isLoaded = false;
  error = null; // why the queue has stopped
  amendmentReason = null;
  #edits = [];
  #request = null; // kept until it has a definite response, so that a retry is idempotent
  #task = null;
  #debounceTimer = null;
  #seriesUid;
  #listener;

  /** `listener` is the `Read`: it gets `notifyChange`, `addNotice` and the `handle...` calls. */
  constructor(seriesUid, listener) {
    this.#seriesUid = seriesUid;
    this.#listener = listener;
  }

  get hasEdits() {
    return this.#edits.length > 0;
  }

  hasEditOfField(key) {
    return this.#edits.some((edit) => edit.field?.key === key);
  }

  /** Return the queued edit. Unsent edits of one field merge, so that "9" is not saved for "999". */
  addEdit(edit, debounceMs = 0) {
    const last = this.#edits.at(-1);
    const isMergeable =
      edit.field && last?.field?.key === edit.field.key && !this.#request?.edits.includes(last);
    if (isMergeable) Object.assign(last, edit);
    else this.#edits.push(edit);
    this.#updateDraft();
    clearTimeout(this.#debounceTimer);
    if (debounceMs) this.#debounceTimer = setTimeout(() => this.flushEdits(), debounceMs);
    else this.flushEdits();
    return isMergeable ? last : edit;
  }

  /** Load the read if necessary and send every edit. Resolves when the queue is empty or stops. */
  flushEdits() {
    clearTimeout(this.#debounceTimer);
    this.#debounceTimer = null;
    // Deferred, so that the caller records its edit before any listener runs.
    this.#task ??= Promise.resolve().then(() => this.#drainQueue());
    return this.#task;
  }

  /**
   * Show a search that has finished since the last reply. Resolve to false if that must be tried
   * again. Another revision is not adopted: the next save reports it as a conflict.
   */
  async refreshSearch() {
    const { draft } = this;
    if (!this.isLoaded || this.hasEdits) return false;
    const reply = await api.getRead(this.#seriesUid).catch(() => null);
    if (!reply || draft !== this.draft || this.hasEdits) return false;
    if (reply.uid !== this.reply?.uid || reply.revision !== (this.reply?.revision ?? 0))
      return true;
    const hasChanged = describeSearch(reply) !== describeSearch(this);
    if (hasChanged || reply.notices.length) this.#adoptLoadedReply(reply);
    return true;
  }

  /** Drop the queued edits, and show what the server has. */
  discardEdits() {
    this.#edits = [];
    this.#request = null;
    this.isLoaded = false;
    this.#updateDraft();
    return this.flushEdits();
  }

  async #drainQueue() {
    this.error = null;
    try {
      while (!this.isLoaded || (this.hasEdits && !this.#debounceTimer)) {
        const operation = this.isLoaded ? this.#saveBatch() : this.#loadRead();
        this.#listener.notifyChange();
        await operation;
      }
    } catch (error) {
      this.error = error;
    }
    this.#task = null;
    this.#listener.notifyChange();
  }

  async #loadRead() {
    const reply = await api.getRead(this.#seriesUid).catch((error) => {
      if (error.code !== 'unknown_read') throw error;
      if (error.fields.has_other_scan) this.#listener.addNotice(error.message);
      return null;
    });
    this.isLoaded = true;
    this.#adoptLoadedReply(reply);
  }

  #adoptLoadedReply(reply) {
    this.#adoptReply(reply, this.saved.marks);
    this.#listener.handleLoad(reply?.notices);
  }

  async #saveBatch() {
    const { edits, state, body } = (this.#request ??= this.#buildRequest());
    const { prior_scan: prior } = state.shared;
    const hasNewPrior = Boolean(prior) && prior !== this.reply?.params.prior_scan;
    let reply;
    try {
      reply = await api.saveRead(this.#seriesUid, body, hasNewPrior);
    } catch (error) {
      if (!REJECTION_STATUSES.includes(error.status)) throw error;
      this.#request = null;
      return this.#rejectBatch(edits, error);
    }
    this.#request = null;
    this.#edits.splice(0, edits.length);
    this.#adoptReply(reply, state.marks);
    this.#listener.handleSave(edits, reply);
  }

  /** An exclusive edit is sent alone, because the server may answer it with other changes. */
  #buildRequest() {
    const exclusiveIndex = this.#edits.findIndex((edit) => edit.isExclusive);
    const edits = this.#edits.slice(0, exclusiveIndex < 0 ? undefined : exclusiveIndex || 1);
    const state = this.#edits[edits.length]?.previousState ?? this.draft;
    const body = {
      ...serializeState(state),
      revision: this.reply?.revision ?? 0,
      uid: this.reply?.uid,
      amendment_reason: this.amendmentReason,
      signed_by: edits[0].signedBy,
      request_id: crypto.getRandomValues(new Uint32Array(4)).join('-'),
    };
    return { edits, state, body };
  }

  #rejectBatch(edits, error) {
    if (error.code === 'stale_revision') {
      this.isLoaded = false;
      this.#listener.handleConflict(this.#edits.splice(0));
    } else if (edits.length > 1) {
      for (const edit of edits) edit.isExclusive = true; // so that only the invalid one is lost
    } else {
      this.#listener.handleRejection(this.#edits.shift(), error);
    }
    this.#updateDraft();
  }

  #adoptReply(reply, knownMarks) {
    this.reply = reply?.revision ? reply : null;
    this.search = reply?.search ?? null;
    this.candidates = reply?.candidates ?? [];
    this.isPriorUnapplied = !this.reply && Boolean(reply?.prior?.is_signed);
    this.saved = reply ? parseState(reply, knownMarks) : EMPTY_STATE;
    this.amendmentReason = reply?.status === 'amending' ? reply.amendment_reason : null;
    this.#updateDraft();
  }

  #updateDraft() {
    this.draft = this.saved;
    for (const edit of this.#edits) {
      edit.previousState = this.draft;
      this.draft = edit.apply(this.draft);
    }
  }
}

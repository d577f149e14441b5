// The read of one series: its save queue, selection, undo history and messages.
import * as api from '../api.js';
import { buildRows } from './rows.js';
import { SaveQueue } from './save-queue.js';
import { SeriesWatcher } from './series-watcher.js';
import { UndoStack } from './undo-stack.js';

const DEBOUNCE_MS = 600; // for typed text; Enter or a change of focus saves at once

export class Read {
  priors = null; // until the server has listed them
  scanError = null; // from `prepareScan` or `listPriors`
  notices = []; // `{ text, actions: { label: callback } }`, until the next edit
  rejectedEdits = new Map(); // by field key; their values stay in the form
  isSearching = false;
  undoStack = new UndoStack();
  watcher = new SeriesWatcher(this);
  #selectedId = null;
  #typingStep = null; // absorbs further keystrokes in its field
  #rowCache = {};

  constructor(seriesUid, notifyChange) {
    this.seriesUid = seriesUid;
    this.notifyChange = notifyChange;
    this.queue = new SaveQueue(seriesUid, this);
  }

  get reply() {
    return this.queue.reply;
  }

  get draft() {
    return this.queue.draft;
  }

  get rows() {
    const { draft } = this;
    if (this.#rowCache.draft !== draft) this.#rowCache = { draft, rows: buildRows(this.queue) };
    return this.#rowCache.rows;
  }

  get undecidedRows() {
    return this.rows.filter(({ candidate, decision }) => candidate && !decision);
  }

  /** The rows that J and K visit. Rejected candidates are in a closed section. */
  get listedRows() {
    return this.rows.filter(({ decision }) => decision !== 'reject');
  }

  get selectedRow() {
    return this.findRow(this.#selectedId);
  }

  /** The entry of `priors` for the chosen prior. */
  get prior() {
    return this.priors?.find(({ image }) => image === this.draft.shared.prior_scan);
  }

  get isSaved() {
    return !this.queue.hasEdits && !this.rejectedEdits.size;
  }

  get isReadOnly() {
    return this.reply?.status === 'signed' && !this.queue.amendmentReason;
  }

  findRow(id) {
    return this.rows.find((row) => [row.id, ...row.markIds, ...row.candidateIds].includes(id));
  }

  selectRow(id) {
    this.#selectedId = id;
    this.notifyChange();
  }

  /** Send the first requests, or repeat those that failed. */
  synchronizeRead() {
    this.queue.flushEdits();
    if (!this.priors) this.#prepareScan();
  }

  async #prepareScan() {
    this.scanError = null;
    try {
      await api.prepareScan(this.seriesUid);
      this.priors = await api.listPriors(this.seriesUid);
    } catch (error) {
      this.scanError = error;
    }
    this.notifyChange();
  }

  /** The reader can mark nodules meanwhile, so the result comes through the save queue. */
  async searchSeries() {
    this.isSearching = true;
    this.notifyChange();
    try {
      await api.searchSeries(this.seriesUid);
      await this.queue.flushEdits();
      await this.queue.refreshSearch();
    } catch (error) {
      this.addNotice(`Not searched. ${error.message}`, { Retry: () => this.searchSeries() });
    }
    this.isSearching = false;
    this.notifyChange();
  }

  /** Return true if the read can change, and otherwise say why not. */
  requireEditable() {
    if (this.isReadOnly) this.addNotice('This read is signed. Press Amend to change it.');
    return !this.isReadOnly;
  }

  /** Queue an edit as one undo step. `edit.rowId` is the row that undo and redo select. */
  applyEdit(edit) {
    if (!this.requireEditable()) return;
    const { key, isTyped } = edit.field ?? {};
    this.notices = [];
    this.rejectedEdits.delete(key);
    if (this.queue.isPriorUnapplied && !this.queue.hasEdits && key !== 'shared/prior_scan') {
      this.saveUnchanged(); // or undoing this edit would also remove the prior's marks
    }
    const queued = this.queue.addEdit(edit, isTyped ? DEBOUNCE_MS : 0);
    const { lastStep } = this.undoStack;
    const isContinued = lastStep && lastStep === this.#typingStep && lastStep.key === key;
    if (!isContinued && !this.undoStack.hasStep(queued.step)) {
      this.undoStack.pushStep((queued.step = this.#createStep(queued)));
    }
    if (isTyped && queued.step) this.#typingStep = queued.step;
    this.notifyChange();
  }

  /** Save a revision with no edit, to which the server adds what is new to it. */
  saveUnchanged() {
    this.queue.addEdit({ apply: (state) => state, isExclusive: true });
  }

  finishTyping() {
    this.#typingStep = null;
    if (this.queue.hasEdits && !this.queue.error) this.queue.flushEdits();
    this.notifyChange();
  }

  /** The states are read when the queue replays the edits, so they include the server's changes. */
  #createStep(edit) {
    let undoEdit;
    const restoreState = (getState) => {
      if (edit.rowId) this.#selectedId = edit.rowId;
      return this.queue.addEdit({ apply: getState, isExclusive: true, isRestore: true });
    };
    return {
      key: edit.field?.key,
      undo: () => (undoEdit = restoreState(() => edit.previousState)),
      redo() {
        const undone = undoEdit;
        restoreState(() => undone.previousState);
      },
    };
  }

  /** A rejected value is the latest thing that the reader entered, so it is undone first. */
  undoEdit() {
    this.notices = [];
    this.#typingStep = null;
    if (this.rejectedEdits.size) this.rejectedEdits.clear();
    else this.undoStack.undoStep();
    this.notifyChange();
  }

  redoEdit() {
    this.notices = [];
    this.undoStack.redoStep();
    this.notifyChange();
  }

  discardRejectedEdit(key) {
    this.rejectedEdits.delete(key);
    this.notifyChange();
  }

  discardEdits() {
    this.undoStack.clearSteps();
    this.rejectedEdits.clear();
    return this.queue.discardEdits();
  }

  /** Resolve to true once the server has everything that the panel shows. */
  async waitUntilSaved() {
    await this.queue.flushEdits();
    return this.isSaved && this.queue.isLoaded;
  }

  /** The signature is rejected as a conflict if the server's revision is not the displayed one. */
  signRead(signedBy) {
    this.notices = [];
    this.undoStack.clearSteps();
    this.queue.addEdit({ apply: (state) => state, isExclusive: true, signedBy });
    this.notifyChange();
  }

  /** The reason is saved with the first change. Until then, null cancels the amendment. */
  setAmendmentReason(reason) {
    this.queue.amendmentReason = reason;
    // A signed read's notices are of late images or candidates, which only a save includes.
    if (reason && this.reply.notices.length) this.saveUnchanged();
    this.notices = [];
    this.undoStack.clearSteps();
    this.notifyChange();
  }

  async deleteRead() {
    await this.queue.flushEdits();
    await api.deleteRead(this.seriesUid, this.reply.history.length > 0);
    this.notices = [];
    await this.discardEdits();
  }

  dismissNotice(notice) {
    this.notices = this.notices.filter((other) => other !== notice);
    this.notifyChange();
  }

  addNotice(text, actions = {}) {
    this.notices = [...this.notices.filter((other) => other.text !== text), { text, actions }];
    this.notifyChange();
  }

  handleLoad(notices = []) {
    if (!this.selectedRow) this.#selectedId = this.listedRows[0]?.id;
    for (const text of notices) this.addNotice(text);
    this.notifyChange();
  }

  handleSave(edits, reply) {
    if (reply.status === 'signed') this.undoStack.clearSteps();
    if (reply.notices.length) {
      const { step } = edits[0];
      const undoThroughStep = () => {
        while (this.undoStack.hasStep(step)) this.undoEdit();
      };
      this.addNotice(reply.notices.join(' '), step ? { Undo: undoThroughStep } : {});
    }
    for (const edit of edits) edit.onSave?.(edit);
    if (edits[0].isExclusive) this.handleLoad(); // it may have added or removed marks
    if (this.scanError) this.#prepareScan();
    this.#reviseRejectedEdits(edits);
  }

  /** A value that contradicted another field is sent again once a field of its row has changed. */
  #reviseRejectedEdits(savedEdits) {
    for (const [key, { edit, error }] of this.rejectedEdits) {
      const isRowChanged = savedEdits.some(({ field, rowId }) => field && rowId === edit.rowId);
      if (edit.rowId && !this.findRow(edit.rowId)) this.rejectedEdits.delete(key);
      else if (isRowChanged && error.code === 'contradiction') {
        this.applyEdit({ ...edit, step: undefined, field: { ...edit.field, isTyped: false } });
      }
    }
  }

  handleRejection(edit, error) {
    this.undoStack.removeStep(edit.step);
    // A search that finished since the last reply can be the cause.
    if (edit.signedBy || error.fields.field === 'decisions')
      setTimeout(() => this.queue.refreshSearch());
    if (!edit.field) this.addNotice(`Not saved. ${error.message}`, edit.listActions?.(error));
    else if (!this.queue.hasEditOfField(edit.field.key)) {
      this.rejectedEdits.set(edit.field.key, { edit, error });
    }
  }

  handleConflict(edits) {
    this.undoStack.clearSteps();
    const repeatable = edits.filter((edit) => !edit.isRestore && !edit.signedBy);
    const repeatEdits = () => {
      for (const edit of repeatable) this.applyEdit({ ...edit, step: undefined });
    };
    const outcome = edits.some((edit) => edit.signedBy) ? 'signature' : 'last change';
    this.addNotice(
      `This read was changed elsewhere, and now shows that version. Your ${outcome} was not saved.`,
      repeatable.length ? { 'Apply my change': repeatEdits } : {},
    );
  }
}

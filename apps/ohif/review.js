// Decides candidates one after another, and only those that the reader has had on screen.
//
// A command can arrive before the next candidate's slice has loaded. It then waits in a queue until
// that candidate has been drawn for `MIN_DISPLAY_MS`.
import { decideCandidate } from './read/edits.js';
import { session } from './session.js';
import { activateRow } from './viewer/navigation.js';

const MIN_DISPLAY_MS = 300;
const DISPLAY_TIMEOUT_MS = 5000;

let target = null; // the selected row, as `{ read, id, isDrawn }`
let queuedDecisions = [];
let timer = null;

session.addEventListener('change', updateTarget);

/** Queued decisions do not outlive a selection that the reader has changed. */
function updateTarget() {
  const read = session.current;
  const id = read?.selectedRow?.id;
  if (target?.read === read && target.id === id) return;
  if (hasQueuedDecisions()) dropDecisions();
  target = { read, id, isDrawn: false };
}

export const hasQueuedDecisions = () => queuedDecisions.length > 0;

/** A queued decision is the reader's latest action, so it is undone first. */
export function undoAction(read) {
  if (!queuedDecisions.pop()) return restoreState(read, () => read.undoEdit());
  if (!hasQueuedDecisions()) cancelDecisions();
  session.notifyChange();
}

export const redoAction = (read) => restoreState(read, () => read.redoEdit());

/** A decision has moved the view on to the next candidate, so undoing it moves the view back. */
function restoreState(read, runStep) {
  const previousId = read.selectedRow?.id;
  runStep();
  const row = read.selectedRow;
  if (row?.candidateIds.length && row.id !== previousId) showRow(read, row);
}

function cancelDecisions() {
  clearTimeout(timer);
  queuedDecisions = [];
}

function startTimer(callback, delayMs) {
  clearTimeout(timer);
  timer = setTimeout(callback, delayMs);
}

/** Called when the selected candidate's mark has been drawn on its own slice. */
export function confirmDrawn(read, id) {
  if (target?.read !== read || target.id !== id || target.isDrawn) return;
  target.isDrawn = true;
  if (queuedDecisions.length) startTimer(applyNextDecision, MIN_DISPLAY_MS);
}

/** `decision` is "accept" or "reject". With no undecided candidate selected, this selects one. */
export function requestDecision(read, decision) {
  updateTarget();
  if (!read.undecidedRows.includes(read.selectedRow)) {
    if (read.undecidedRows.length) showRow(read, read.undecidedRows[0]);
    return;
  }
  if (!read.requireEditable() || queuedDecisions.push(decision) > 1) return;
  if (target.isDrawn) applyNextDecision();
  else {
    showRow(read, read.selectedRow);
    startTimer(dropDecisions, DISPLAY_TIMEOUT_MS);
  }
}

function showRow(read, row) {
  session.showMarks(true);
  activateRow(read, row.id);
}

function applyNextDecision() {
  const { read } = target;
  const { selectedRow: row, undecidedRows } = read;
  const index = undecidedRows.indexOf(row);
  const [decision, ...laterDecisions] = queuedDecisions;
  cancelDecisions();
  if (index < 0) return session.notifyChange(); // a reply has decided it meanwhile
  decideCandidate(read, row.candidate.id, decision);
  const nextRow = undecidedRows[(index + 1) % undecidedRows.length];
  if (nextRow === row) return;
  showRow(read, nextRow);
  updateTarget();
  queuedDecisions = laterDecisions;
  if (laterDecisions.length) startTimer(dropDecisions, DISPLAY_TIMEOUT_MS);
}

function dropDecisions() {
  cancelDecisions();
  target.read.addNotice('A candidate was not on screen yet, so it is still undecided.');
}

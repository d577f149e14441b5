// The edits that a reader can make. Each function queues one on `read`.
import { createMarkId, removeMarks, roundPoint, updateMark, updateSection } from './state.js';

/** A new value clears the keys that would contradict it, or that described the old one. */
const CLEARED_KEYS = {
  long_axis_mm: ['long_axis_ends_lps'],
  short_axis_mm: ['short_axis_ends_lps'],
  long_axis_ends_lps: ['long_axis_mm'],
  short_axis_ends_lps: ['short_axis_mm'],
  corrected_outline: [
    'long_axis_mm',
    'short_axis_mm',
    'volume_mm3',
    'long_axis_ends_lps',
    'short_axis_ends_lps',
  ],
  prior_point_lps: ['prior_point_confirmed', 'prior_not_covered'],
  prior_not_covered: ['prior_point_lps', 'prior_point_confirmed'],
};

export const buildFieldKey = (owner, name) => `${owner}/${name}`;

/** With `input`, a rejected value stays in its form control, where the reader can correct it. */
const describeField = (owner, name, value, input) =>
  input && { key: buildFieldKey(owner, name), value, ...input };

function mergeValues(state, id, changes) {
  const clearedKeys = Object.keys(changes).flatMap((name) =>
    changes[name] === undefined ? [] : (CLEARED_KEYS[name] ?? []),
  );
  const cleared = Object.fromEntries(clearedKeys.map((name) => [name, undefined]));
  return updateMark(state, id, (mark) => ({
    ...mark,
    values: { ...mark.values, ...cleared, ...changes },
  }));
}

/** `section` is "shared" or "options". An undefined value means "not given". */
export function setExamValue(read, section, name, value, input) {
  read.applyEdit({
    apply: (state) => updateSection(state, section, { [name]: value }),
    field: describeField(section, name, value, input),
    isExclusive: name === 'prior_scan',
  });
}

export function setNoduleValue(read, id, name, value, input) {
  read.applyEdit({
    apply: (state) => mergeValues(state, id, { [name]: value }),
    field: describeField(id, name, value, input),
    rowId: id,
  });
}

export function setNoduleValues(read, id, changes) {
  read.applyEdit({ apply: (state) => mergeValues(state, id, changes), rowId: id });
}

/** The server orders the axes by length, so the reader's other caliper is sent as it is shown. */
export function setCaliper(read, { id, calipers, result }, axis, ends) {
  const otherAxis = axis === 'long' ? 'short' : 'long';
  const changes = { [`${axis}_axis_ends_lps`]: ends };
  if (calipers[otherAxis] && result.sources[`${otherAxis}_axis_mm`] === 'reader') {
    changes[`${otherAxis}_axis_ends_lps`] = calipers[otherAxis];
  }
  setNoduleValues(read, id, changes);
}

export function setOutline(read, { id, values }, outline) {
  setNoduleValue(read, id, 'corrected_outline', outline.toJSON());
  if (CLEARED_KEYS.corrected_outline.some((name) => values[name] != null)) {
    read.addNotice('The outline replaced the sizes that you gave.', {
      Undo: () => read.undoEdit(),
    });
  }
}

const updateDecision = (state, id, decision) =>
  updateSection(state, 'options', { decisions: { ...state.options.decisions, [id]: decision } });

export function setDecision(read, row, decision) {
  read.applyEdit({
    apply: (state) => updateDecision(state, row.missing.id, decision),
    rowId: row.id,
  });
}

/** An undefined `decision` makes the candidate undecided again. */
export function decideCandidate(read, id, decision) {
  function apply(state) {
    // An earlier save can have put a mark of the signed prior on it, which would count as accepting.
    const { candidates, saved } = read.queue;
    const mark = saved.marks[candidates.find((each) => each.id === id)?.mark_index];
    const markIds = mark && decision === 'reject' ? [mark.id] : [];
    return updateDecision(removeMarks(state, markIds), id, decision);
  }
  read.applyEdit({ apply, rowId: id, isExclusive: true });
}

/**
 * The server derives a candidate's decision from its mark, and the reverse. An edit of either is
 * sent alone, or undo could restore a state in which only one of the two has changed.
 */
const hasCandidates = (read) => read.queue.candidates.length > 0;

/**
 * Mark and select a point. The mark is removed again if the server puts it on a nodule that is
 * already marked, or if it is tentative and on no nodule. Return a function that makes it tentative.
 */
export function addMark(read, pointLps, isTentative) {
  const mark = { id: createMarkId(), pointLps: roundPoint(pointLps), values: {} };
  const previousId = read.selectedRow?.id;
  let step;
  let isSaved = false;

  function removeRedundantMark() {
    const row = read.findRow(mark.id);
    const otherId = row?.markIds.find((id) => id !== mark.id);
    const isStray = isTentative && row?.result?.status === 'no_nodule' && !row.candidateIds.length;
    if (!isSaved || !(otherId || isStray)) return;
    if (Object.keys(read.draft.marks.find(({ id }) => id === mark.id).values).length) return;
    if (read.selectedRow === row) read.selectRow(otherId ?? previousId);
    read.undoStack.removeStep(step);
    read.queue.addEdit({ apply: (state) => removeMarks(state, [mark.id]) });
  }

  read.applyEdit({
    apply: (state) => ({ ...state, marks: [...state.marks, mark] }),
    rowId: mark.id,
    isExclusive: hasCandidates(read),
    onSave(edit) {
      [step, isSaved] = [edit.step, true];
      removeRedundantMark();
    },
  });
  read.selectRow(mark.id);
  return function makeTentative() {
    isTentative = true;
    removeRedundantMark();
  };
}

/** The server keeps the corrections if the point stays on the nodule at `moved_from_lps`. */
export function moveMark(read, row, pointLps) {
  const otherIds = row.markIds.filter((id) => id !== row.id);
  read.applyEdit({
    apply: (state) =>
      updateMark(removeMarks(state, otherIds), row.id, (mark) => ({
        ...mark,
        pointLps: roundPoint(pointLps),
        values: { ...mark.values, moved_from_lps: mark.pointLps },
      })),
    rowId: row.id,
    isExclusive: true,
  });
}

export function deleteMarks(read, row, ids = row.markIds) {
  read.applyEdit({
    apply: (state) => removeMarks(state, ids),
    rowId: row.id,
    isExclusive: hasCandidates(read),
  });
}

export function setPriorPoint(read, id, pointLps) {
  const changes = { prior_point_lps: roundPoint(pointLps) };
  const actions = {
    'Use this point': () => setNoduleValues(read, id, { ...changes, prior_point_confirmed: true }),
    'Not covered': () => setNoduleValue(read, id, 'prior_not_covered', true),
  };
  read.applyEdit({
    apply: (state) => mergeValues(state, id, changes),
    rowId: id,
    listActions: (error) => (error.code === 'confirmation_required' ? actions : {}),
  });
}

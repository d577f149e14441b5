// Joins the draft with the server's last reply: one row for each candidate that has no mark, and
// for each nodule, open click or missing nodule.
import { parseOutline } from '../outline/outline.js';

/** Each kind of row is in the server's order. A mark keeps its last result while an edit is queued. */
export function buildRows({ reply, candidates, saved, draft }) {
  const exam = reply?.exam ?? { nodules: [], open_items: [], missing_nodules: [] };
  const remainingMarks = new Map(draft.marks.map((mark) => [mark.id, mark]));
  const getMarkId = (candidate) => saved.marks[candidate.mark_index]?.id;

  const candidateRows = candidates.flatMap((candidate, index) => {
    if (remainingMarks.has(getMarkId(candidate))) return [];
    const decision = draft.options.decisions?.[candidate.id];
    const isDeleted = decision === 'accept' && getMarkId(candidate); // the server will reject it
    return {
      id: candidate.id,
      rank: index + 1,
      candidate,
      decision: isDeleted ? 'reject' : decision,
      markIds: [],
      candidateIds: [candidate.id],
      openItems: [],
      pointLps: candidate.point_lps,
      outline: parseOutline(candidate.outline),
      priorPointLps: candidate.prior_point_lps,
      priorOutline: parseOutline(candidate.prior_outline),
    };
  });

  function buildMarkRow(mark, number = null, markIds = [mark.id]) {
    for (const id of markIds) remainingMarks.delete(id);
    const index = saved.marks.findIndex(({ id }) => id === mark.id);
    const result = index < 0 ? null : { ...reply.nodules[index], ...reply.details[index] };
    const { values } = mark;
    const isPending = mark !== saved.marks[index];
    const pendingValues = isPending ? values : {}; // the server may swap the axes
    return {
      ...mark,
      number,
      markIds,
      candidateIds: candidates
        .filter((candidate) => markIds.includes(getMarkId(candidate)))
        .map(({ id }) => id),
      result,
      isPending,
      openItems: exam.open_items.filter((item) => item.index === index),
      outline: parseOutline(pendingValues.corrected_outline ?? result?.outline),
      priorOutline: parseOutline(result?.prior_outline),
      priorPointLps: values.prior_point_lps ?? result?.prior_point_lps,
      calipers: {
        long: pendingValues.long_axis_ends_lps ?? result?.long_axis_ends_lps,
        short: pendingValues.short_axis_ends_lps ?? result?.short_axis_ends_lps,
      },
    };
  }

  const noduleRows = exam.nodules.flatMap(({ number, index, mark_indices: indices }) => {
    const mark = remainingMarks.get(saved.marks[index].id);
    const markIds = indices.map((each) => saved.marks[each].id);
    return mark ? [buildMarkRow(mark, number, markIds)] : [];
  });
  const clickRows = [...remainingMarks.values()].map((mark) => buildMarkRow(mark));
  const missingRows = exam.missing_nodules.map((missing) => ({
    id: `missing-${missing.id}`,
    number: missing.number,
    markIds: [],
    candidateIds: [],
    missing: { id: missing.id, text: reply.exam_display.missing[missing.id] },
    openItems: exam.open_items.filter((item) => item.id === missing.id),
    pointLps: missing.expected_lps,
    priorPointLps: missing.prior_point_lps,
  }));
  const {
    undefined: undecided = [],
    accept = [],
    reject = [],
  } = Object.groupBy(candidateRows, ({ decision }) => decision);
  return [...undecided, ...accept, ...noduleRows, ...clickRows, ...missingRows, ...reject];
}

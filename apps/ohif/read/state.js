// What the reader gave, as an immutable value, and its conversion to and from the REST format.
// A state is `{ shared, marks, options }`, and a mark is `{ id, pointLps, values }`.

const OPTION_NAMES = [
  'guideline',
  'fleischner_risk',
  'exam_findings',
  'override',
  'comment',
  'decisions',
];

export const EMPTY_STATE = { shared: {}, marks: [], options: {} };

let markCount = 0;

/** The server addresses marks by index. An id stays valid while queued edits shift the indices. */
export const createMarkId = () => `mark-${++markCount}`;

/** The panel shows the point that was scored, so it must be short enough to type. */
export const roundPoint = (pointLps) => Array.from(pointLps, (mm) => Math.round(mm * 10) / 10);

/** A point keeps the id that it has in `knownMarks`. The server can add and remove others. */
export function parseState(reply, knownMarks) {
  const marksByPoint = Map.groupBy(knownMarks, ({ pointLps }) => `${pointLps}`);
  const { points_lps: points = [], nodules, ...shared } = reply.params;
  return {
    shared,
    marks: points.map((pointLps, index) => ({
      id: marksByPoint.get(`${pointLps}`)?.shift()?.id ?? createMarkId(),
      pointLps,
      values: nodules[index],
    })),
    options: Object.fromEntries(OPTION_NAMES.map((name) => [name, reply[name]])),
  };
}

export const serializeState = ({ shared, marks, options }) => ({
  ...options,
  params: {
    ...shared,
    points_lps: marks.map((mark) => mark.pointLps),
    nodules: marks.map((mark) => mark.values),
  },
});

/** An undefined value in `changes` clears the key, since JSON omits it. */
export const updateSection = (state, section, changes) => ({
  ...state,
  [section]: { ...state[section], ...changes },
});

export const updateMark = (state, id, update) => ({
  ...state,
  marks: state.marks.map((mark) => (mark.id === id ? update(mark) : mark)),
});

export const removeMarks = (state, ids) => ({
  ...state,
  marks: state.marks.filter((mark) => !ids.includes(mark.id)),
});

// The decisions that signing requires, each with the buttons that make it.
import { toggleCalipers } from '../keys.js';
import { deleteMarks, setDecision, setNoduleValue, setPriorPoint } from '../read/edits.js';
import { session } from '../session.js';
import { activateRow } from '../viewer/navigation.js';
import { toggleMode } from '../viewer/nodule-tool.js';
import { toggleSoftTissueWindow } from '../viewer/soft-tissue-window.js';
import { renderButton, tags } from './dom.js';
import { openSection, selectTab } from './view-state.js';

const { div, p } = tags;

/** Undecided candidates come first. A series that was only searched has them, but no exam. */
export const listOpenItems = (read) => [
  ...read.undecidedRows.map(({ id }) => ({ kind: 'candidate', id })),
  ...(read.reply?.exam.open_items ?? []).filter(({ kind }) => kind !== 'candidate'),
];

/** Show the controls that decide `item`. */
export function goToOpenItem(read, item) {
  const row = read.rows.find(({ id, openItems }) => id === item.id || openItems.includes(item));
  selectTab(row ? 'Nodules' : 'Exam');
  if (row) activateRow(read, row.id);
}

function listActions(read, row, { kind }) {
  const createSetter = (name, value) => () => setNoduleValue(read, row.id, name, value);
  switch (kind) {
    case 'no_score':
      return {
        Dismiss: () => deleteMarks(read, row),
        Measure: toggleCalipers,
        'Draw its outline': () => toggleMode('add'),
      };
    case 'calcification':
      return {
        'Soft-tissue window': toggleSoftTissueWindow,
        'Benign calcification': createSetter('calcified', true),
        'Not calcified': createSetter('calcified', false),
      };
    case 'prior_match':
      return {
        'Same nodule': row.priorPointLps && (() => setPriorPoint(read, row.id, row.priorPointLps)),
        New: createSetter('change', 'new'),
        'Not covered': createSetter('prior_not_covered', true),
      };
    case 'conflict':
      return {
        'Keep these values': () =>
          deleteMarks(
            read,
            row,
            row.markIds.filter((id) => id !== row.id),
          ),
      };
    default:
      return {
        'Give the change':
          row.result.lung_rads_condition === 'provisional' && (() => openSection('prior')),
      };
  }
}

export const renderOpenItems = (read, row) =>
  row.openItems.map((item) =>
    div(
      { className: 'srrl-alert' },
      p({}, item.message),
      div(
        { className: 'srrl-buttons' },
        Object.entries(listActions(read, row, item)).map(
          ([text, run]) => run && renderButton(text, run),
        ),
      ),
    ),
  );

/** Pressing the chosen decision again clears it. */
export function renderDecisions(read, row) {
  const chosen = read.draft.options.decisions?.[row.missing.id];
  return div(
    { className: 'srrl-buttons' },
    Object.entries(session.info.exam_choices.decisions).map(([value, text]) =>
      renderButton(text, () => setDecision(read, row, value === chosen ? undefined : value), {
        ariaPressed: String(value === chosen),
      }),
    ),
  );
}

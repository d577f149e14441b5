// The extension's keys. OHIF binds none of them, except undo and redo, which do the same there.
// `app-config.js` moves its A and R to Shift+A and Shift+R.
import { deleteMarks } from './read/edits.js';
import { redoAction, requestDecision, undoAction } from './review.js';
import { session } from './session.js';
import { activateAdjacentRow, jumpToCalipers } from './viewer/navigation.js';
import { toggleMode } from './viewer/nodule-tool.js';
import { deleteSelectedRulers } from './viewer/rulers.js';
import { toggleSoftTissueWindow } from './viewer/soft-tissue-window.js';

export function toggleCalipers() {
  toggleMode('calipers');
  if (session.mode) jumpToCalipers();
}

function deleteSelection(read) {
  if (!deleteSelectedRulers() && read.selectedRow?.values) deleteMarks(read, read.selectedRow);
}

export const COMMANDS = [
  { keys: ['A'], label: 'Accept the candidate, and go to the next', decision: 'accept' },
  { keys: ['R'], label: 'Reject the candidate, and go to the next', decision: 'reject' },
  { keys: ['J'], label: 'Next row', run: (read) => activateAdjacentRow(read, 1) },
  { keys: ['K'], label: 'Previous row', run: (read) => activateAdjacentRow(read, -1) },
  { keys: ['W'], label: 'Soft-tissue window, and back', run: toggleSoftTissueWindow },
  { keys: ['S'], label: 'Calipers: enlarge the nodule and draw its axes', run: toggleCalipers },
  { keys: ['D'], label: 'Brush: add to the outline', run: () => toggleMode('add') },
  { keys: ['X'], label: 'Brush: erase from the outline', run: () => toggleMode('erase') },
  {
    keys: ['M'],
    label: 'Hide or show the marks',
    run: () => session.showMarks(!session.showsMarks),
  },
  { keys: ['Delete'], label: 'Delete the selected ruler or nodule', run: deleteSelection },
  { keys: ['Ctrl+Z'], label: 'Undo', run: undoAction },
  { keys: ['Ctrl+Y', 'Ctrl+Shift+Z'], label: 'Redo', run: redoAction },
];

function formatKey({ key = '', ctrlKey, metaKey, shiftKey, altKey }) {
  const modifiers = [(ctrlKey || metaKey) && 'Ctrl', altKey && 'Alt', shiftKey && 'Shift'];
  return [...modifiers.filter(Boolean), key.length === 1 ? key.toUpperCase() : key].join('+');
}

/** A focused menu is not typing: S would otherwise choose "solid" for a reader who means calipers. */
const isTyping = ({ target }) =>
  target.isContentEditable ||
  target.closest?.(
    'dialog, [role=dialog], textarea, input:not([type=checkbox], [type=radio], [type=range])',
  );

export function bindKeys(signal) {
  function handleKey(event) {
    const key = formatKey(event);
    if (!session.current || isTyping(event)) return;
    if (key === 'Escape') return session.setMode(null); // OHIF also cancels its own operation
    const command = COMMANDS.find(({ keys }) => keys.includes(key));
    if (!command) return;
    event.preventDefault();
    event.stopPropagation();
    if (event.repeat) return;
    if (command.decision) requestDecision(session.current, command.decision);
    else command.run(session.current);
  }
  addEventListener('keydown', handleKey, { capture: true, signal });
}

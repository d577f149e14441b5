// Shares the Delete key and the undo history with OHIF's own measurements.
import { session } from '../session.js';
import { host } from './host.js';

export const deselectRulers = () => host.tools.annotation.selection.deselectAnnotation();

const isRuler = (uid) => Boolean(host.services.measurementService.getMeasurement(uid));

export const isOnRuler = ({ element }, canvasPoint) =>
  isRuler(host.tools.utilities.getAnnotationNearPoint(element, canvasPoint)?.annotationUID);

/** Return true if a measurement was selected. */
export function deleteSelectedRulers() {
  const uids = host.tools.annotation.selection.getAnnotationsSelected().filter(isRuler);
  for (const uid of uids) host.services.measurementService.remove(uid);
  deselectRulers();
  return uids.length > 0;
}

/**
 * Make OHIF's undo and redo commands use the current read's history, which also records OHIF's
 * annotations. OHIF's own history is not used for reads, because it spans patients and zooming.
 */
export function shareUndoHistory() {
  const history = host.cornerstone.utilities.HistoryMemo.DefaultHistoryMemo;
  const pushMemo = history.push.bind(history);
  history.push = (item) => {
    const memo = pushMemo(item);
    if (memo?.id && session.current) {
      const step = { undo: () => memo.restoreMemo(true), redo: () => memo.restoreMemo(false) };
      session.current.undoStack.pushStep(step);
      session.notifyChange();
    }
    return memo;
  };
  host.commands.getCommand('undo').commandFn = () =>
    session.current ? session.current.undoEdit() : history.undo();
  host.commands.getCommand('redo').commandFn = () =>
    session.current ? session.current.redoEdit() : history.redo();
}

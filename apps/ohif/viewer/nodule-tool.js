// The mouse tool. A click marks or selects a nodule. A drag is a gesture, or else sets the window.
import { addMark, setPriorPoint } from '../read/edits.js';
import { session } from '../session.js';
import { distance } from '../vectors.js';
import { findGesture } from './gestures.js';
import { host } from './host.js';
import { drawBrushCursor, drawMarks } from './marks.js';
import { deselectRulers, isOnRuler } from './rulers.js';
import { activeViewport, allViewports, pointAt, seriesOf, whyNotClickable } from './views.js';

export const TOOL_NAME = 'SrrlNodule';
export const TOOL_GROUP_IDS = ['default', 'mpr'];
const CLICK_TOLERANCE_PX = 3;
const DOUBLE_CLICK_MS = 600;

let press = null; // from pointerdown to pointerup
let hover = null; // where the brush cursor is
let lastClick = null;

export function registerTool() {
  class NoduleTool extends host.tools.WindowLevelTool {
    static toolName = TOOL_NAME;

    renderAnnotation({ viewport }, svg) {
      const view = session.getView(seriesOf(viewport));
      if (!view) return false;
      drawMarks(viewport, svg, view, press?.gesture);
      if (hover?.viewport === viewport && isBrushActive())
        drawBrushCursor(viewport, svg, hover.point);
      return true;
    }
  }
  host.tools.addTool(NoduleTool);
  session.addEventListener('change', redrawViewports);

  // Cornerstone delays every click by 400 ms, in case a second follows. The DOM does not.
  document.addEventListener('pointerdown', handlePointerDown, true);
  document.addEventListener('pointermove', handlePointerMove, true);
  document.addEventListener('pointerup', handlePointerUp, true);
  document.addEventListener('pointercancel', () => (press = null), true);
  document.addEventListener('dblclick', handleDoubleClick, true);
}

/** Toggle one of `session.mode`'s values for the selected nodule. It needs this tool. */
export function toggleMode(mode) {
  if (!session.current.requireEditable()) return;
  if (session.current.selectedRow?.result) {
    host.commands.run('setToolActiveToolbar', {
      toolName: TOOL_NAME,
      toolGroupIds: TOOL_GROUP_IDS,
    });
    host.services.toolbarService.refreshToolbarState({ viewportId: activeViewport()?.id });
    session.setMode(session.mode === mode ? null : mode);
  } else {
    const isCandidate = session.current.selectedRow?.candidate;
    session.current.addNotice(
      `${isCandidate ? 'Accept the candidate' : 'Click the nodule'} first.`,
    );
  }
}

const isBrushActive = () => ['add', 'erase'].includes(session.mode);

function redrawViewports() {
  if (!session.current) return;
  host.tools.utilities.triggerAnnotationRenderForViewportIds(allViewports().map(({ id }) => id));
}

function getCanvasPoint(viewport, { clientX, clientY }) {
  const { left, top } = viewport.element.getBoundingClientRect();
  return [clientX - left, clientY - top];
}

/** Return the viewport under the pointer, if this tool can act there. */
function findViewport(event) {
  const element = event.target.closest?.('[data-viewport-uid]');
  const viewport = element && host.cornerstone.getEnabledElement(element)?.viewport;
  if (!seriesOf(viewport) || whyNotClickable(viewport)) return null;
  const toolGroup = host.services.toolGroupService.getToolGroupForViewport(viewport.id);
  return toolGroup?.getActivePrimaryMouseButtonTool() === TOOL_NAME ? viewport : null;
}

function handlePointerDown(event) {
  press = null;
  if (event.button || event.shiftKey || event.ctrlKey || event.altKey || event.metaKey) return;
  const viewport = findViewport(event);
  if (!viewport) return;
  document.activeElement.blur(); // so that keys are commands again, and typed text is saved
  session.openSeries(seriesOf(viewport));
  const view = session.getView(seriesOf(viewport));
  const start = getCanvasPoint(viewport, event);
  const gesture = session.showsMarks && !view.read.isReadOnly && findGesture(viewport, view, start);
  const hitsRuler = isOnRuler(viewport, start);
  if (gesture || !hitsRuler) deselectRulers();
  // This suppresses the mouse events, with which Cornerstone would drag the window or a ruler.
  if (gesture) event.preventDefault();
  // In OHIF, a click also activates a view or selects a ruler. Those must leave no stray mark.
  const isTentative = hitsRuler || viewport !== activeViewport();
  press = { viewport, view, start, gesture, isTentative, isDrag: false };
  redrawViewports();
}

function handlePointerMove(event) {
  if (isBrushActive()) {
    const viewport = findViewport(event);
    const isCurrentScan = viewport && seriesOf(viewport) === session.current.seriesUid;
    if (hover || isCurrentScan) redrawViewports();
    hover = isCurrentScan ? { viewport, point: getCanvasPoint(viewport, event) } : null;
  }
  if (!press) return;
  const { viewport, start, gesture } = press;
  const point = getCanvasPoint(viewport, event);
  press.isDrag ||= distance(point, start) > (gesture?.tolerancePx ?? CLICK_TOLERANCE_PX);
  if (!press.isDrag || !gesture) return;
  gesture.update(pointAt(viewport, point));
  redrawViewports();
}

function handlePointerUp() {
  if (!press) return;
  const { viewport, view, start, gesture, isTentative, isDrag } = press;
  press = null;
  if (gesture && (isDrag || gesture.isAppliedByClick)) {
    view.read.selectRow(gesture.row.id);
    gesture.commit();
  } else if (!isDrag) {
    session.showMarks(true);
    handleClick(view, pointAt(viewport, start), gesture?.row, isTentative);
  }
}

function handleClick({ read, isPrior }, pointLps, grabbedRow, isTentative) {
  if (isPrior && session.isAwaitingPriorPoint) {
    setPriorPoint(read, read.selectedRow.id, pointLps);
    return session.setMode(null);
  }
  // A click on a candidate marks it as any other nodule, and the server takes that as accepting it.
  const isHit = (each) =>
    each.values && each[isPrior ? 'priorOutline' : 'outline']?.containsPoint(pointLps);
  const row = grabbedRow ?? read.rows.find(isHit);
  if (row) read.selectRow(row.id);
  else if (!isPrior && !(isTentative && read.isReadOnly) && read.requireEditable()) {
    lastClick = { makeTentative: addMark(read, pointLps, isTentative), time: performance.now() };
  }
}

/** A double click enlarges the view. */
function handleDoubleClick(event) {
  const isAfterClick = lastClick && performance.now() - lastClick.time < DOUBLE_CLICK_MS;
  if (isAfterClick && event.target.closest('[data-viewport-uid]')) lastClick.makeTentative();
}

// What a drag does to a row: move its point, move or draw a caliper, or paint its outline.
//
// A gesture is `{ row, preview, update(pointLps), commit() }`. `preview` overrides properties of
// `row` while the drag lasts.
import { createEmptyOutline, paintStroke } from '../outline/brush.js';
import { moveMark, setCaliper, setOutline, setPriorPoint } from '../read/edits.js';
import { session } from '../session.js';
import { distance } from '../vectors.js';
import { pointAt, showsPoint } from './views.js';

const GRAB_RADIUS_PX = 7;

export function findGesture(viewport, { read, isPrior }, canvasPoint) {
  const { selectedRow: row } = read;
  const mode = isPrior ? null : session.mode;
  const startLps = pointAt(viewport, canvasPoint);
  if (mode === 'add' || mode === 'erase') return createBrushGesture(read, row, startLps, mode);

  const handles = listHandles(viewport, read, isPrior);
  const distances = handles.map(({ pointLps }) =>
    distance(viewport.worldToCanvas(pointLps), canvasPoint),
  );
  const minDistance = Math.min(...distances);
  if (minDistance < GRAB_RADIUS_PX) return handles[distances.indexOf(minDistance)].createGesture();
  if (mode !== 'calipers') return null;
  const axis = row.values.long_axis_ends_lps && !row.values.short_axis_ends_lps ? 'short' : 'long';
  return createCaliperGesture(read, row, axis, startLps);
}

/** Return `[axis, ends]` for each caliper that lies in the displayed slice. */
export const listVisibleCalipers = (viewport, { calipers = {} }) =>
  Object.entries(calipers).filter(([, ends]) => ends?.every((end) => showsPoint(viewport, end)));

function listHandles(viewport, read, isPrior) {
  const name = isPrior ? 'priorPointLps' : 'pointLps';
  const isMovable = (row) =>
    isPrior
      ? !session.isAwaitingPriorPoint || row === read.selectedRow
      : session.mode !== 'calipers';
  const points = read.rows
    .filter((row) => row.values && row[name] && isMovable(row) && showsPoint(viewport, row[name]))
    .map((row) => ({
      pointLps: row[name],
      createGesture: () => createPointGesture(read, row, isPrior),
    }));
  const row = read.selectedRow;
  if (isPrior || !row?.result) return points;
  const projectPoint = (pointLps) => pointAt(viewport, viewport.worldToCanvas(pointLps));
  const caliperEnds = listVisibleCalipers(viewport, row).flatMap(([axis, ends]) =>
    ends.map((pointLps, index) => ({
      pointLps,
      createGesture: () => createCaliperGesture(read, row, axis, projectPoint(ends[1 - index])),
    })),
  );
  return [...points, ...caliperEnds];
}

function createPointGesture(read, row, isPrior) {
  let targetLps;
  return {
    row,
    update(pointLps) {
      targetLps = pointLps;
      this.preview = isPrior ? { priorPointLps: pointLps } : { pointLps };
    },
    commit: () =>
      isPrior ? setPriorPoint(read, row.id, targetLps) : moveMark(read, row, targetLps),
  };
}

function createCaliperGesture(read, row, axis, fixedEndLps) {
  let ends;
  return {
    row,
    tolerancePx: 1,
    update(pointLps) {
      ends = [fixedEndLps, pointLps].map((end) => Array.from(end));
      this.preview = { calipers: { ...row.calipers, [axis]: ends } };
    },
    commit: () => setCaliper(read, row, axis, ends),
  };
}

function createBrushGesture(read, row, startLps, mode) {
  let outline = row.outline ?? createEmptyOutline(row.pointLps);
  let previousLps = Array.from(startLps);
  const gesture = {
    row,
    tolerancePx: 0,
    isAppliedByClick: true,
    update(pointLps) {
      const radiusMm = session.brushDiameterMm / 2;
      const endLps = Array.from(pointLps);
      const painted = paintStroke(outline, previousLps, endLps, radiusMm, mode === 'erase');
      if (!painted) return read.addNotice('That is too far from the selected nodule to paint.');
      [outline, previousLps] = [painted, endLps];
      gesture.preview = { outline };
    },
    commit() {
      if (gesture.preview) setOutline(read, row, outline);
    },
  };
  gesture.update(startLps);
  return gesture;
}

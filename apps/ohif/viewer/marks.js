// Draws a read on a viewport: outlines, calipers, points, labels, and the caveat of any score.
import {
  formatHeadline,
  formatRowName,
  getRowColour,
  listCaveats,
  PRIOR_COLOUR,
} from '../labels.js';
import { confirmDrawn } from '../review.js';
import { session } from '../session.js';
import { distance, plus } from '../vectors.js';
import { listVisibleCalipers } from './gestures.js';
import { host } from './host.js';
import { isInSight, isReformatted, planeOf, showsPoint, whyNotClickable } from './views.js';

const TEXT_STYLE = {
  padding: 0,
  background: 'rgba(0, 0, 0, 0.72)',
  textBoxMargin: 4,
  textBoxBorderRadius: 4,
};
const LABEL_GAP_PX = 14;
const CANDIDATE_MARGIN_PX = 9;
const OHIF_OVERLAY_PX = 66; // the window's figures, at the bottom of a view

export function drawMarks(viewport, svg, { read, isPrior }, gesture) {
  const obstacle = whyNotClickable(viewport);
  if (obstacle) return drawCaption(viewport, svg, obstacle);
  if (!session.showsMarks) return drawCaption(viewport, svg, ['Marks are hidden: press M.']);
  const { selectedRow } = read;
  const marks = read.rows.flatMap((row) => {
    const isSelected = row === selectedRow;
    if (row.decision === 'reject' && !isSelected) return [];
    const preview = gesture?.row?.id === row.id && gesture.preview;
    return drawMark(viewport, svg, { ...row, ...preview }, isPrior, isSelected) ?? [];
  });
  const isSelectionDrawn = marks.some(({ isSelected, hasPoint }) => isSelected && hasPoint);
  if (isSelectionDrawn && !isPrior && hasPixels(viewport)) confirmDrawn(read, selectedRow.id);
  // Labels avoid the marks and each other. The selected nodule's has the first choice.
  const occupiedBoxes = marks.map(({ box }) => box);
  for (const mark of marks.toSorted((a, b) => b.isSelected - a.isSelected)) {
    occupiedBoxes.push(drawLabel(viewport, svg, mark, isPrior, occupiedBoxes));
  }
  // The caveat is also here because the panel can be closed.
  const scoredRows = marks.filter(({ isSelected }) => isSelected).map(({ row }) => row);
  drawCaption(viewport, svg, isPrior ? [formatPriorCaption()] : listCaveats(scoredRows));
}

/** A stack has marks only once its slice has loaded. A volume has them while it is still empty. */
const hasPixels = (viewport) =>
  !isReformatted(viewport) ||
  host.cornerstone.cache.getVolume(viewport.getVolumeId()).loadStatus.loaded;

/** Return what the label needs, or null if the mark is not in view. */
function drawMark(viewport, svg, row, isPrior, isSelected) {
  const pointLps = isPrior ? row.priorPointLps : row.pointLps;
  if (!pointLps) return null;
  const toCanvas = (ends) => ends.map((end) => viewport.worldToCanvas(end));
  const outline = isPrior ? row.priorOutline : row.outline;
  const segments = (outline?.getContour(planeOf(viewport)) ?? []).map(toCanvas);
  const calipers = isPrior || !isSelected ? [] : listVisibleCalipers(viewport, row);
  const hasPoint = showsPoint(viewport, pointLps);
  if (!hasPoint && !segments.length && !calipers.length) return null;

  const { drawCircle, drawPath } = host.tools.drawing;
  const color = isPrior ? PRIOR_COLOUR : getRowColour(row);
  const centre = viewport.worldToCanvas(pointLps);
  const uid = `srrl-${row.id}`;
  const lineWidth = isSelected ? 1.75 : 1;
  const caliperSegments = calipers.map(([, ends]) => toCanvas(ends));
  const box = getBoundingBox([centre, ...segments.flat(), ...caliperSegments.flat()]);
  // A label outside the view would seem to name something else.
  const mark = isInSight(viewport, pointLps)
    ? { row, isSelected, hasPoint, uid, color, box }
    : null;
  if (row.candidate) {
    // A ring around it, in place of an outline and a point, leaves the pixels free to be judged.
    const radius = Math.max(box.width, box.height) / 2 + CANDIDATE_MARGIN_PX;
    const [x, y] = [box.x + box.width / 2, box.y + box.height / 2];
    const style = { color, lineWidth: lineWidth + 0.5, lineDash: '6 4' };
    drawCircle(svg, uid, 'ring', [x, y], radius, style, 'srrl-candidate');
    const corners = [-radius, radius].map((offset) => [x + offset, y + offset]);
    return mark && { ...mark, box: getBoundingBox(corners) };
  }
  drawPath(svg, uid, 'outline', segments, { color, lineWidth, lineCap: 'round' });
  drawPath(svg, uid, 'calipers', caliperSegments, { color, lineWidth: 1, lineDash: '3,2' });
  for (const [index, end] of caliperSegments.flat().entries()) {
    drawCircle(svg, uid, `handle-${index}`, end, 2.5, { color, lineWidth: 1 });
  }
  if (hasPoint && row.missing) {
    drawCircle(svg, uid, 'site', centre, LABEL_GAP_PX - 2, { color, lineWidth, lineDash: '2 3' });
  } else if (hasPoint) {
    drawCircle(svg, uid, 'point', centre, 2, { color: 'black', fill: color, lineWidth: 0.75 });
  }
  return mark;
}

function getBoundingBox(points) {
  const [xs, ys] = [0, 1].map((axis) => points.map((point) => point[axis]));
  const [x, y] = [Math.min(...xs), Math.min(...ys)];
  return { x, y, width: Math.max(...xs) - x, height: Math.max(...ys) - y };
}

function formatCandidateLabel(row, isPrior) {
  const isNew = row.candidate.is_new;
  const remarks = isPrior
    ? [isNew ? 'not found here' : 'prior']
    : [isNew && 'new', row.decision === 'reject' && 'rejected'];
  return [formatRowName(row), ...remarks].filter(Boolean).join(' · ');
}

function formatLabel({ row, isSelected }, isPrior) {
  if (row.candidate) return [isSelected ? formatCandidateLabel(row, isPrior) : `C${row.rank}`];
  const number = row.number ? `#${row.number}` : '?';
  if (!isSelected) return [number];
  if (row.missing) return [`${number} · ${isPrior ? 'prior' : 'expected here'}`];
  const display = row.result?.display;
  const lines = isPrior
    ? [`${number} · prior`, display?.prior_label]
    : [`${number} · ${formatHeadline(row)}`, display?.size];
  return lines.filter(Boolean);
}

/** Return the label's box. The outer side is preferred, where it hides chest wall and not lung. */
function drawLabel(viewport, svg, mark, isPrior, occupiedBoxes) {
  const lines = formatLabel(mark, isPrior);
  const style = { ...TEXT_STYLE, color: mark.color, fontSize: '13px' };
  const drawAt = (position) =>
    host.tools.drawing.drawTextBox(svg, mark.uid, `label-${lines.length}`, lines, position, style);
  const { box } = mark;
  const { width, height } = drawAt([box.x, box.y]);
  const { clientWidth, clientHeight } = viewport.element;
  const centredX = Math.max(4, Math.min(clientWidth - width, box.x + (box.width - width) / 2));
  const centredY = box.y + (box.height - height) / 2;
  const candidates = [1, 3, 5].flatMap((factor) => {
    const gap = factor * LABEL_GAP_PX;
    const sides = [box.x - gap - width, box.x + box.width + gap].map((x) => ({ x, y: centredY }));
    const [outer, inner] = box.x < clientWidth / 2 ? sides : sides.toReversed();
    const [above, below] = [box.y - gap - height, box.y + box.height + gap];
    return [outer, { x: centredX, y: above }, { x: centredX, y: below }, inner];
  });
  const isFree = ({ x, y }) =>
    x >= 0 &&
    y >= 0 &&
    x + width <= clientWidth &&
    y + height <= clientHeight &&
    occupiedBoxes.every(
      (other) =>
        x > other.x + other.width + 4 ||
        x + width + 4 < other.x ||
        y > other.y + other.height + 4 ||
        y + height + 4 < other.y,
    );
  const { x, y } = candidates.find(isFree) ?? candidates[1];
  drawAt([x, y]);
  return { x, y, width, height };
}

const formatPriorCaption = () =>
  session.isAwaitingPriorPoint ? 'Prior scan: click the same nodule here.' : 'Prior scan';

function drawCaption(viewport, svg, sentences) {
  if (!sentences.length) return;
  const { clientWidth, clientHeight } = viewport.element;
  const lines = clientWidth > 720 && sentences.length <= 3 ? [sentences.join(' ')] : sentences;
  const top = clientHeight - OHIF_OVERLAY_PX - 14.4 * lines.length;
  const style = { ...TEXT_STYLE, color: '#e5e7eb', fontSize: '12px' };
  host.tools.drawing.drawTextBox(svg, 'srrl-caption', `${lines.length}`, lines, [8, top], style);
}

export function drawBrushCursor(viewport, svg, canvasPoint) {
  const centreLps = viewport.canvasToWorld(canvasPoint);
  const edgeLps = plus(centreLps, planeOf(viewport).up, session.brushDiameterMm / 2);
  const radius = distance(viewport.worldToCanvas(edgeLps), canvasPoint);
  const style = { color: session.mode === 'add' ? '#4ade80' : '#f472b6', lineWidth: 1.5 };
  host.tools.drawing.drawCircle(
    svg,
    'srrl-brush',
    'cursor',
    canvasPoint,
    radius,
    style,
    'srrl-brush',
  );
}

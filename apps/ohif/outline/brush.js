// Paints an outline with a spherical brush. Each function returns a new `Outline`.
import { dot, minus, plus } from '../vectors.js';
import { Outline } from './outline.js';

const MAX_SIDE_VOXELS = 128; // the server's limit
const NEW_VOXEL_MM = 1;

export const createEmptyOutline = (pointLps) =>
  new Outline(pointLps, NEW_VOXEL_MM, [1, 1, 1], new Uint8Array(1));

/**
 * Add or erase the volume that the brush sweeps from `startLps` to `endLps`. Adding grows the grid.
 * Return null if a side would exceed `MAX_SIDE_VOXELS`.
 */
export function paintStroke(outline, startLps, endLps, radiusMm, isErasing) {
  const { originLps, voxelMm, shapeXyz } = outline;
  const [start, end] = [startLps, endLps].map((point) =>
    minus(point, originLps).map((mm) => mm / voxelMm),
  );
  const radius = radiusMm / voxelMm;
  let low = start.map((index, axis) => Math.floor(Math.min(index, end[axis]) - radius - 1));
  let high = start.map((index, axis) => Math.ceil(Math.max(index, end[axis]) + radius + 2));
  if (isErasing) {
    low = low.map((index) => Math.max(index, 0));
    high = high.map((index, axis) => Math.min(index, shapeXyz[axis]));
  }
  const offset = low.map((index) => Math.max(0, -index));
  const shape = high.map((index, axis) => Math.max(index, shapeXyz[axis]) + offset[axis]);
  if (Math.max(...shape) > MAX_SIDE_VOXELS) return null;

  const values = padValues(outline, offset, shape);
  const direction = minus(end, start);
  const squaredLength = dot(direction, direction) || 1;
  for (let k = low[2]; k < high[2]; k++) {
    for (let j = low[1]; j < high[1]; j++) {
      for (let i = low[0]; i < high[0]; i++) {
        const relative = minus([i, j, k], start);
        const fraction = clampFraction(dot(relative, direction) / squaredLength);
        const distance = Math.hypot(...plus(relative, direction, -fraction));
        // A ramp of two voxels puts the interpolated surface at the brush's radius.
        const coverage = Math.round(255 * clampFraction(0.5 + (radius - distance) / 2));
        const index = ((k + offset[2]) * shape[1] + j + offset[1]) * shape[0] + i + offset[0];
        values[index] = isErasing
          ? Math.min(values[index], 255 - coverage)
          : Math.max(values[index], coverage);
      }
    }
  }
  return new Outline(plus(originLps, offset, -voxelMm), voxelMm, shape, values);
}

const clampFraction = (value) => Math.min(1, Math.max(0, value));

function padValues({ shapeXyz: [nx, ny, nz], values }, offset, shape) {
  const padded = new Uint8Array(shape[0] * shape[1] * shape[2]);
  for (let k = 0; k < nz; k++) {
    for (let j = 0; j < ny; j++) {
      const rowStart = (k * ny + j) * nx;
      const index = ((k + offset[2]) * shape[1] + j + offset[1]) * shape[0] + offset[0];
      padded.set(values.subarray(rowStart, rowStart + nx), index);
    }
  }
  return padded;
}

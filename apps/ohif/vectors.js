export const plus = (a, b, scale = 1) => a.map((value, axis) => value + scale * b[axis]);
export const minus = (a, b) => plus(a, b, -1);
export const dot = (a, b) => a.reduce((sum, value, axis) => sum + value * b[axis], 0);
export const distance = (a, b) => Math.hypot(...minus(a, b));
export const cross = ([ax, ay, az], [bx, by, bz]) => [
  ay * bz - az * by,
  az * bx - ax * bz,
  ax * by - ay * bx,
];

/** The build does not share its React, so this is React 18's form of `<div className ref />`. */
export const createReactDiv = (className, ref) => ({
  $$typeof: Symbol.for('react.element'),
  type: 'div',
  key: null,
  ref,
  props: { className },
});

// Describes DOM trees, and updates real nodes to match. Reusing nodes keeps the focus, a text
// selection and a half-finished click while replies arrive. Strings become text, never markup.

/** `properties.key` identifies a node among its siblings. Falsy children are omitted. */
export const describeElement = (tag, properties = {}, ...children) => ({
  tag,
  properties,
  children,
});

/** Factories by tag name, as in `tags.p({ className }, 'text')`. */
export const tags = new Proxy({}, { get: (_, tag) => describeElement.bind(null, tag) });

export const renderButton = (text, onclick, properties = {}) =>
  tags.button({ type: 'button', key: String(text), onclick, ...properties }, text);

export const renderParagraph = (className, text) => text && tags.p({ className }, text);

export const loadStylesheet = (href) =>
  document.head.append(Object.assign(document.createElement('link'), { rel: 'stylesheet', href }));

const descriptions = new WeakMap();

const getIdentity = ({ tag, properties: { key, className } }) => `${tag} ${key ?? className}`;

export function updateChildren(parent, children) {
  const unusedNodes = [...parent.childNodes];
  const nodes = children
    .flat(Infinity)
    .filter(Boolean)
    .map((child) => {
      const description = child.tag ? child : { tag: '#text', properties: { data: String(child) } };
      const index = unusedNodes.findIndex(
        (node) => getIdentity(descriptions.get(node)) === getIdentity(description),
      );
      const [node] = index < 0 ? [createNode(description)] : unusedNodes.splice(index, 1);
      updateNode(node, description);
      return node;
    });
  for (const node of unusedNodes) node.remove();
  const { activeElement } = document;
  nodes.forEach((node, index) => {
    if (parent.childNodes[index] !== node) parent.insertBefore(node, parent.childNodes[index]);
  });
  if (document.activeElement !== activeElement && parent.contains(activeElement)) {
    activeElement.focus({ preventScroll: true }); // moving a node blurs it
  }
}

const createNode = ({ tag }) => (tag === '#text' ? new Text() : document.createElement(tag));

// The reader changes these, so they are compared with the node and not with the last description.
const LIVE_PROPERTY_NAMES = ['value', 'checked'];

function updateNode(node, description) {
  const previous = descriptions.get(node)?.properties ?? {};
  descriptions.set(node, description);
  if (description.children) updateChildren(node, description.children); // options before `value`
  for (const name of Object.keys({ ...previous, ...description.properties })) {
    const value = description.properties[name];
    const oldValue =
      LIVE_PROPERTY_NAMES.includes(name) && name in previous ? node[name] : previous[name];
    if (name !== 'key' && value !== oldValue) node[name] = value ?? null;
  }
}

/* exported Stacks, Search, Box */
'use strict';

// Every stack of the page, as one tree. Node 0 is the empty stack, and a node's caller comes first.
class Stacks {
  constructor({ back_to_caller: distances, frame, frames }) {
    const caller = new Int32Array(distances);
    for (let node = 0; node < caller.length; node++) caller[node] = node - caller[node];
    Object.assign(this, { caller, frame, frames, length: caller.length });
    const ids = new Map();
    this.nameId = Int32Array.from(frames, ({ name }) => {
      if (!ids.has(name)) ids.set(name, ids.size);
      return ids.get(name);
    });
    this.firstCallee = new Int32Array(this.length);
    this.nextSibling = new Int32Array(this.length);
    for (let node = this.length - 1; node > 0; node--) {
      this.nextSibling[node] = this.firstCallee[caller[node]];
      this.firstCallee[caller[node]] = node;
    }
  }

  frameOf(node) {
    return this.frames[this.frame[node]];
  }

  // The innermost frame comes first.
  framesOf(stack) {
    const frames = [];
    for (let node = stack; node; node = this.caller[node]) frames.push(this.frameOf(node));
    return frames;
  }

  // For each node, the sum of the values of its own sites, and with `inclusive` of those below it.
  weigh(siteStacks, values, inclusive) {
    const weights = new Float64Array(this.length);
    siteStacks.forEach((node, site) => { weights[node] += values[site]; });
    for (let node = this.length - 1; inclusive && node > 0; node--) {
      weights[this.caller[node]] += weights[node];
    }
    return weights;
  }

  // Given flags for some nodes, sets those of all that they call.
  spread(flags) {
    for (let node = 1; node < this.length; node++) flags[node] |= flags[this.caller[node]];
    return flags;
  }
}

// Has flags for the frames in which the text occurs, and for the stacks that have such a frame.
class Search {
  constructor(stacks, text) {
    Object.assign(this, { text, wanted: text.toLowerCase() });
    this.frames = Uint8Array.from(stacks.frames, frame =>
      [frame.name, frame.function, frame.place, frame.file, frame.module]
        .some(part => part && this.occursIn(part)));
    const nodes = new Uint8Array(stacks.length);
    for (let node = 1; node < stacks.length; node++) nodes[node] = this.frames[stacks.frame[node]];
    this.stacks = stacks.spread(nodes);
  }

  occursIn(name) {
    return name.toLowerCase().includes(this.wanted);
  }
}

// A box of the flame graph: all the nodes that one sequence of function names leads to.
// Its children are found when first asked for, so only what is wide enough to see costs time.
// The graph is { stacks, inverted, weights }, and origins are the nodes whose weights count here.
class Box {
  constructor(graph, parent) {
    Object.assign(this, { graph, parent, nodes: [], weight: 0, found: null });
    this.origins = graph.inverted ? [] : this.nodes;
    this.depth = parent ? parent.depth + 1 : 0;
  }

  static root(graph) {
    const root = new Box(graph, null);
    if (!graph.inverted) root.add(0, 0);
    else graph.weights.forEach((weight, node) => weight && root.add(node, node));
    return root;
  }

  add(node, origin) {
    this.nodes.push(node);
    if (this.graph.inverted) this.origins.push(origin);
    this.weight += this.graph.weights[origin];
  }

  get frame() {
    return this.parent ? this.graph.stacks.frameOf(this.nodes[0]) : { name: 'all' };
  }

  // The heaviest comes first.
  get children() {
    if (this.found) return this.found;
    const { stacks, inverted, weights } = this.graph;
    const byName = new Map();
    const add = (node, origin) => {
      if (!node || !weights[origin]) return;
      const name = stacks.nameId[stacks.frame[node]];
      let child = byName.get(name);
      if (!child) byName.set(name, child = new Box(this.graph, this));
      child.add(node, origin);
    };
    this.nodes.forEach((node, i) => {
      if (inverted) add(this.parent ? stacks.caller[node] : node, this.origins[i]);
      else for (let next = stacks.firstCallee[node]; next; next = stacks.nextSibling[next]) add(next, next);
    });
    this.found = [...byName.values()].sort((a, b) => b.weight - a.weight);
    return this.found;
  }

  total(weights) {
    return this.origins.reduce((total, node) => total + weights[node], 0);
  }

  // Flags for the stacks that pass through this box.
  coveredStacks() {
    const flags = new Uint8Array(this.graph.stacks.length);
    for (const node of this.origins) flags[node] = 1;
    return this.graph.inverted ? flags : this.graph.stacks.spread(flags);
  }

  // From the root down to this box.
  path() {
    const path = [];
    for (let box = this; box; box = box.parent) path.push(box);
    return path.reverse();
  }

  names() {
    return this.path().slice(1).map(box => box.frame.name);
  }

  // The box that the names lead to from this one, as far as the graph has them.
  descend(names) {
    let box = this;
    for (const name of names) {
      const child = box.children.find(({ frame }) => frame.name === name);
      if (!child) break;
      box = child;
    }
    return box;
  }
}

// The flame graph. Only the cells that are wide enough to see are worked out, so its cost follows the screen's size.
/* global byId, element, fill, tooltip, plural, sum, formatShare, formatTime, isDiff, state, entries, edges, PRUNED,
   framesOf, siteOf, placeOf, addUp, formatAmount, peakMoment */
/* exported flame */
"use strict";

const flame = (() => {
    const ROW_HEIGHT = 20, NARROWEST = 3, NARROWEST_LABEL = 26, MOST_CELLS = 4000, MOST_PLACES = 4;
    const HUES = [24, 205, 140, 268, 48, 335, 175];
    const box = byId("flame"), hues = new Map();
    let isInverted = false, zoomPath = [], nodes = new Map(), current = null;

    // Innermost first, without the allocator's wrappers and the frames that only start a thread.
    function pathOf(entry) {
        if (!entry.path) {
            const frames = entry.pruned ? [] : framesOf(entry).slice(entry.own, entry.outer);
            entry.path = frames.length ? frames : entry.pruned && entry.site >= 0 ? [siteOf(entry), PRUNED] :
                [siteOf(entry)];
        }
        return entry.path;
    }

    const frameAt = (entry, depth) => pathOf(entry)[isInverted ? depth : pathOf(entry).length - 1 - depth];

    // In a comparison a stack is as wide as on its larger side, so that what is gone still shows.
    function weightOf(entry) {
        const value = entry.figures[state.metric.key], before = isDiff ? entry.before[state.metric.key] : 0;
        return Math.max(Math.abs(before), Math.abs(before + value));
    }

    const makeNode = (frame, list, parent) =>
        ({frame, list, parent, depth: parent ? parent.depth + 1 : 0, weight: sum(list, weightOf), shown: []});

    function childrenOf(node) {
        const groups = new Map();
        for (const entry of node.list) {
            const frame = frameAt(entry, node.depth);
            if (frame)
                (groups.get(frame.key) || groups.set(frame.key, []).get(frame.key)).push(entry);
        }
        return [...groups.values()].map(list => makeNode(frameAt(list[0], node.depth), list, node))
            .sort((a, b) => b.weight - a.weight);
    }

    // One hue a module, varied a little from function to function.
    function hueOf(frame) {
        if (!hues.has(frame.module))
            hues.set(frame.module, HUES[hues.size % HUES.length]);
        let hash = 0;
        for (let i = 0; i < Math.min(frame.name.length, 60); i++)
            hash = (hash * 31 + frame.name.charCodeAt(i)) % 1009;
        return hues.get(frame.module) + hash % 25 - 12;
    }

    const nameOf = node => node.frame ? node.frame.name : node.narrow ? plural(node.narrow, "narrow frame") : "All";
    const valueOf = node => addUp(node.list, state.metric.key);

    function addCell(node, left, width, isAncestor) {
        const value = valueOf(node), cell = element("div.cell", width >= NARROWEST_LABEL && nameOf(node));
        if (width > 8 * nameOf(node).length + 90)
            cell.append(element("span.figure", formatAmount(state.metric, value)));
        cell.style.cssText = `left:${left}px;width:${width}px;top:${node.depth * ROW_HEIGHT}px`;
        if (isDiff || state.metric.key === "growth_bytes") {
            cell.classList.add(value > 0 ? "more" : value < 0 ? "less" : "neutral");
            cell.style.setProperty("--share", `${Math.round(10 + 90 * Math.abs(value) / node.weight)}%`);
        } else if (node.frame && !node.frame.isMadeUp) {
            cell.style.setProperty("--hue", hueOf(node.frame));
        } else {
            cell.classList.add("neutral");
        }
        if (state.search && node.frame && node.list.some(entry => frameAt(entry, node.depth - 1).isMatch))
            cell.classList.add("match");
        else if (!node.list.some(entry => entry.isMatch))
            cell.classList.add("unmatched");
        cell.classList.toggle("ancestor", isAncestor);
        Object.assign(cell.dataset, {name: nameOf(node), value});
        nodes.set(cell, Object.assign(node, {cell, left, width}));
        if (node.parent)
            node.parent.shown.push(node);
    }

    // Row by row, so that if there are too many cells, the deepest are the ones to wait for a zoom.
    function layOut(top) {
        const scale = top.width / top.weight;
        let row = [top];
        while (row.length && nodes.size < MOST_CELLS) {
            for (const node of row.filter(one => !one.narrow)) {
                const children = childrenOf(node), narrow = children.filter(child => child.weight * scale < NARROWEST);
                const wide = children.slice(0, children.length - narrow.length);
                if (narrow.length)
                    wide.push(Object.assign(makeNode(null, narrow.flatMap(child => child.list), node),
                        {narrow: narrow.length}));
                let left = node.left;
                for (const child of wide.filter(one => one.weight * scale >= 1)) {
                    addCell(child, left, child.weight * scale, false);
                    left += child.width;
                }
            }
            row = row.flatMap(node => node.shown);
        }
        return row.length === 0;
    }

    function explain(isWhole) {
        const peak = state.range && state.metric.key === "peak_bytes" && peakMoment();
        return [
            `${state.metric.meaning}.`,
            isDiff ? "Red is more than before, blue is less." :
                state.metric.key === "growth_bytes" && "Red grew, blue shrank.",
            peak && peak.edge && `Shares are those at ${formatTime(edges[peak.edge])}.`,
            isInverted ? "Callers are below each site." : "Callees are below their callers.",
            isWhole ? "Click to zoom." : "Zoom in to see deeper frames.",
        ].filter(Boolean).join(" ");
    }

    function draw() {
        const width = box.clientWidth;
        let top = makeNode(null, entries.filter(weightOf), null), isWhole = true;
        nodes = new Map();
        if (top.weight) {
            for (const key of zoomPath) {
                const child = childrenOf(top).find(node => node.frame.key === key);
                if (!child)
                    break;
                addCell(top, 0, width, true);
                top = child;
            }
            addCell(top, 0, width, false);
            isWhole = layOut(top);
        }
        const cells = fill(element("div"), [...nodes.keys()]);
        cells.style.height = `${ROW_HEIGHT * (1 + Math.max(...[...nodes.values()].map(node => node.depth)))}px`;
        fill(box, top.weight ? cells : element("p.empty", "Nothing to show for this metric."));
        fill(byId("flame-hint"), explain(isWhole));
        byId("unzoom").hidden = top.depth === 0;
        select(top.weight ? top : null);
    }

    function select(node) {
        if (current)
            current.cell.classList.remove("current");
        current = node;
        if (node)
            node.cell.classList.add("current");
    }

    function zoom(node) {
        zoomPath = [];
        for (; node && node.parent; node = node.parent)
            if (node.frame)
                zoomPath.unshift(node.frame.key);
        tooltip.hide();
        draw();
    }

    function placesOf(node) {
        const weights = new Map();
        for (const entry of node.list) {
            const place = placeOf(frameAt(entry, node.depth - 1));
            weights.set(place, (weights.get(place) || 0) + weightOf(entry));
        }
        const places = [...weights].filter(([place]) => place).sort((a, b) => b[1] - a[1]);
        return [...places.slice(0, MOST_PLACES).map(([place, weight]) =>
            element("div.dim", place, places.length > 1 && ` (${formatShare(weight, node.weight)})`)),
        places.length > MOST_PLACES && element("div.dim", `and ${places.length - MOST_PLACES} more`)];
    }

    function describe(node, x, y) {
        const {metric} = state, value = valueOf(node), [root] = nodes.values();
        const before = isDiff && sum(node.list, entry => entry.before[metric.key]);
        const context = isDiff ?
            `from ${formatAmount(metric, before, false)} to ${formatAmount(metric, before + value, false)}` :
            `${formatShare(node.weight, root.weight)} of all`;
        tooltip.show(x, y, element("div.name", element("b", node.frame && node.frame.whole || nameOf(node))),
            node.frame && placesOf(node),
            element("div", `${metric.label}: `, element("b", formatAmount(metric, value)),
                `, ${context}, in ${plural(sum(node.list, entry => entry.pruned || 1), "stack")}`));
    }

    const nodeAt = event => nodes.get(event.target.closest(".cell"));
    box.onclick = event => nodeAt(event) && zoom(nodeAt(event));
    box.onpointermove = event => nodeAt(event) ? describe(nodeAt(event), event.clientX, event.clientY) : tooltip.hide();
    box.onpointerleave = box.onblur = tooltip.hide;
    box.onkeydown = event => {
        if (!current || !/^(Arrow|Enter)/.test(event.key))
            return;
        event.preventDefault();
        if (event.key === "Enter")
            return zoom(current);
        const row = [...nodes.values()].filter(node => node.depth === current.depth), at = row.indexOf(current);
        const moves = {ArrowUp: current.parent, ArrowDown: current.shown[0], ArrowLeft: row[at - 1],
            ArrowRight: row[at + 1]};
        select(moves[event.key] || current);
        current.cell.scrollIntoView({block: "nearest"});
        const {left, top} = current.cell.getBoundingClientRect();
        describe(current, left, top + 6);
    };

    function invert() {
        isInverted = !isInverted;
        byId("invert").setAttribute("aria-pressed", isInverted);
        zoom(null);
    }

    byId("invert").onclick = invert;
    byId("unzoom").onclick = () => zoom(null);
    return {draw, invert, unzoom: () => zoom(null), isZoomed: () => !byId("unzoom").hidden};
})();

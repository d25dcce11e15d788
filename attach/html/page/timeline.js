// Live bytes over time, with the largest stacks as bands, and the choosing of a range.
/* global d3, byId, element, fill, button, printable, tooltip, formatSize, formatTime, trimZeros, overview, isDiff,
   formatCount, sum, state, entries, edges, framesOf, siteOf, placeOf, liveOf, liveAreaOf,
   revealEntry, setRange */
/* exported timeline */
"use strict";

const timeline = (() => {
    const COLORS = ["#e8743b", "#3f8fdd", "#2fae7c", "#a673dd", "#e0b12c", "#dd6299"];
    const HEIGHT = 220, MARGIN = {top: 18, right: 62, bottom: 22, left: 62}, LETTER_WIDTH = 7;
    const SIZE_STEPS = [1, 1.5, 2, 3, 4, 5, 6, 8, 10,
        15, 20, 25, 30, 40, 50, 60, 80, 100, 150, 200, 256, 512, 768, 1024];
    const box = byId("timeline"), last = edges.length - 1;
    const x = d3.scale.linear();
    let svg, dragStart = null;

    // A stack is named by its site, and by as much more as tells it from the others.
    function labelOf(entry, rivals) {
        const frames = framesOf(entry).slice(entry.own), site = siteOf(entry);
        const twins = rivals.filter(other => other !== entry && other.site === entry.site);
        if (!twins.length || !frames.length)
            return site.name;
        const differs = key => frames.find((frame, i) => twins.every(twin => {
            const other = framesOf(twin)[twin.own + i];
            return !other || key(other) !== key(frame);
        }));
        const frame = differs(one => one.name) || differs(one => one) || frames[1] || site;
        return frame === site ? `${site.name} ${placeOf(site, true)}` : `${site.name} ← ${frame.name}`;
    }

    function chooseBands() {
        if (isDiff)
            return [];
        const sized = entries.map(entry => ({entry, size: liveAreaOf(entry)}));
        const thinnest = sum(sized, band => band.size) / 200;
        const top = sized.filter(band => !band.entry.pruned && band.size > thinnest).sort((a, b) => b.size - a.size)
            .slice(0, COLORS.length).map(band => band.entry);
        return top.map((entry, i) => ({entry, label: labelOf(entry, top), color: COLORS[i], values: liveOf(entry)}));
    }

    // Each of a result's series as [milliseconds, bytes] at the edges.
    function curvesOf(result) {
        const {timeline: moments, traces, bucket_ms: bucketMs, rss} = result;
        const length = Math.max(1, ...traces.map(trace => trace.window.end_ms - trace.window.start_ms));
        const curve = (start, key) => [[edges[0], start],
            ...moments.map((moment, i) => [edges[0] + Math.min((i + 1) * bucketMs, length), moment[key]])];
        const start = result.totals.live_bytes - result.recorded_growth;
        return {live: curve(start, "live_bytes"), peak: curve(start, "peak_bytes"),
            rss: curve(rss && rss.start_bytes, "rss_bytes").filter(([, bytes]) => bytes)};
    }

    const bands = chooseBands(), curves = curvesOf(overview.result);
    const dashed = isDiff ? curvesOf(overview.before).live : curves.rss;
    const highest = curve => d3.max(curve, ([, bytes]) => bytes) || 0;

    // Round in powers of 1024, as the labels are.
    function sizeScale(top) {
        const unit = 1024 ** Math.floor(Math.log2(Math.max(top / 4, 1)) / 10);
        const step = unit * SIZE_STEPS.find(value => 4 * value * unit >= top);
        const scale = d3.scale.linear().domain([0, 4 * step]).range([HEIGHT - MARGIN.bottom, MARGIN.top]);
        return Object.assign(scale, {steps: d3.range(5).map(i => i * step)});
    }

    function drawAxis(scale, side, at, gridWidth) {
        const axis = d3.svg.axis().scale(scale).orient(side).tickValues(scale.steps).tickSize(-gridWidth)
            .tickPadding(6).tickFormat(bytes => trimZeros(formatSize(bytes)));
        svg.append("g").attr("transform", `translate(${at},0)`).call(axis);
    }

    function drawTimeAxis(width) {
        const [start, end] = x.domain(), wanted = (end - start) / (width / 90);
        const steps = [1, 2, 5, 10, 20, 50, 100, 200, 500,
            ...[1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200].map(s => s * 1000)];
        const step = steps.find(ms => ms >= wanted) || 86400000 * Math.ceil(wanted / 86400000);
        const axis = d3.svg.axis().scale(x).tickValues(d3.range(Math.ceil(start / step) * step, end + 1, step))
            .tickSize(4).tickFormat(ms => ms ? trimZeros(formatTime(ms)) : "0");
        svg.append("g").attr("transform", `translate(0,${HEIGHT - MARGIN.bottom})`).call(axis);
    }

    // Marks that are too close keep their lines and lose their labels, which the tooltip still gives.
    function drawMarks(width) {
        let lastLine = -1, labelsEnd = 0;
        for (const mark of marks) {
            const at = Math.round(x(mark.ms)), label = printable(mark.label || "").replace(/^(.{24}).+/u, "$1…");
            if (at === lastLine)
                continue;
            const group = svg.append("g").attr("class", "mark"), half = label.length * LETTER_WIDTH / 2;
            const centre = Math.max(Math.min(at, width - half), half);
            group.append("line").attr({x1: at, x2: at, y1: MARGIN.top - 4, y2: HEIGHT - MARGIN.bottom});
            lastLine = at;
            if (centre - half >= labelsEnd) {
                group.append("text").attr({"x": centre, "y": 10, "text-anchor": "middle"}).text(label);
                labelsEnd = centre + half + 4;
            }
        }
    }

    const marks = overview.result.traces.flatMap(({marks: all, window}) => all
        .filter(mark => mark.ms >= window.start_ms && mark.ms <= window.end_ms)
        .map(mark => ({label: mark.label, ms: mark.ms - window.start_ms + edges[0]}))).sort((a, b) => a.ms - b.ms);

    function swatch(color) {
        const node = element(color ? "span.swatch" : "span.swatch.dashed");
        node.style.background = color || "";
        return node;
    }

    const REST = "var(--rest)", SPIKES = "color-mix(in srgb, var(--rest) 40%, transparent)";
    const hasSpikes = curves.peak.some(([, bytes], i) => i && bytes - Math.max(curves.live[i][1],
        curves.live[i - 1][1]) > highest(curves.peak) / 20);

    function draw() {
        const width = box.clientWidth, heapTop = highest(curves.peak);
        const sharesAxis = isDiff || highest(dashed) <= 1.5 * heapTop;
        const y = sizeScale(Math.max(heapTop, sharesAxis ? highest(dashed) : 0));
        const dashedY = sharesAxis ? y : sizeScale(highest(dashed)), right = width - (sharesAxis ? 20 : MARGIN.right);
        x.domain([edges[0], Math.max(edges[last], isDiff ? dashed[dashed.length - 1][0] : 0)])
            .range([MARGIN.left, right]);
        svg = d3.select(fill(box)).append("svg").attr({width, height: HEIGHT});
        drawAxis(y, "left", MARGIN.left, right - MARGIN.left);
        if (!sharesAxis)
            drawAxis(dashedY, "right", right, 0);
        drawTimeAxis(width);

        const paint = (values, color) => svg.append("path").style("fill", color)
            .attr("d", d3.svg.area().x((_, i) => x(edges[i])).y0(y(0)).y1(y)(values));
        if (hasSpikes)
            paint(curves.peak.map(([, bytes]) => bytes), SPIKES);
        paint(curves.live.map(([, bytes]) => bytes), REST);
        for (let count = bands.length; count > 0; count--)
            paint(edges.map((_, i) => d3.sum(bands.slice(0, count), band => band.values[i])), bands[count - 1].color);
        const stroke = (curve, scale, kind) => svg.append("path").attr("class", kind)
            .attr("d", d3.svg.line().x(([ms]) => x(ms)).y(([, bytes]) => scale(bytes))(curve));
        stroke(curves.live, y, "line");
        stroke(dashed, dashedY, "line rss");
        drawMarks(width);
        for (const kind of ["shade early", "shade late", "selection"])
            svg.append("rect").attr({class: kind, y: MARGIN.top, height: HEIGHT - MARGIN.top - MARGIN.bottom});
        svg.append("line").attr({class: "cursor", y1: MARGIN.top, y2: HEIGHT - MARGIN.bottom, display: "none"});
        showRange(state.range);

        fill(byId("legend"),
            bands.map(band => button("plain.clip", () => revealEntry(band.entry), swatch(band.color), band.label)),
            element("span", swatch(REST), isDiff ? "after" : bands.length ? "other stacks" : "all stacks"),
            hasSpikes && element("span", swatch(SPIKES), "brief peaks"),
            dashed.length > 0 && element("span", swatch(), isDiff ? "before" : sharesAxis ? "RSS" : "RSS, right axis"));
    }

    function showRange(range) {
        const [left, right] = x.range(), [from, to] = range ? range.map(edge => x(edges[edge])) : [left, right];
        svg.select(".early").attr({x: left, width: from - left});
        svg.select(".late").attr({x: to, width: right - to});
        svg.select(".selection").attr({x: from, width: range ? to - from : 0});
    }

    function edgeAt(event) {
        const ms = x.invert(event.clientX - box.getBoundingClientRect().left);
        return edges.reduce((best, edge, i) => Math.abs(edge - ms) <= Math.abs(edges[best] - ms) ? i : best, 0);
    }

    function describe(event, edge) {
        const row = (color, label, bytes) => element("div.frame", element("span.clip", color && swatch(color), label),
            element("b", formatSize(bytes).replace(" ", "\u00a0")));
        const other = dashed.find(([ms]) => ms >= edges[edge]);
        const near = marks.filter(mark => Math.abs(mark.ms - edges[edge]) <= overview.result.bucket_ms / 2);
        svg.select(".cursor").attr({x1: x(edges[edge]), x2: x(edges[edge]), display: null});
        tooltip.show(event.clientX, event.clientY, element("div.dim", formatTime(edges[edge])),
            near.slice(0, 5).map(mark => element("div", "Mark: ", element("b", mark.label))),
            row(null, isDiff ? "After" : "Live", curves.live[edge][1]),
            other && row(null, isDiff ? "Before" : "RSS", other[1]),
            bands.map(band => row(band.color, band.label, band.values[edge])));
    }

    const rangeOf = (a, b) => a === b || Math.abs(a - b) === last ? null : [Math.min(a, b), Math.max(a, b)];

    box.onpointermove = event => {
        describe(event, edgeAt(event));
        if (dragStart !== null)
            showRange(rangeOf(dragStart, edgeAt(event)));
    };
    box.onpointerleave = () => {
        svg.select(".cursor").attr("display", "none");
        tooltip.hide();
    };
    byId("timeline-hint").hidden = isDiff;
    const keptMarks = sum(overview.result.traces, trace => trace.marks.length);
    const allMarks = sum(overview.result.traces, trace => trace.mark_count);
    if (keptMarks < allMarks)
        byId("timeline-hint").append(`. The page has ${formatCount(keptMarks)} of ${formatCount(allMarks)} marks`);
    if (overview.is_mappings)
        fill(byId("timeline-title"), "Mapped bytes over time");
    if (isDiff) {
        box.removeAttribute("tabindex");
        box.setAttribute("aria-label", "Live bytes before and after");
        return {draw, showRange};
    }

    box.classList.add("selectable");
    box.onpointerdown = event => {
        if (event.button === 0) {
            dragStart = edgeAt(event);
            box.setPointerCapture(event.pointerId);
        }
    };
    box.onpointerup = box.onpointercancel = event => {
        if (dragStart !== null)
            setRange(event.type === "pointerup" ? rangeOf(dragStart, edgeAt(event)) : state.range);
        dragStart = null;
    };
    box.onkeydown = event => {
        const step = {ArrowLeft: -1, ArrowRight: 1, PageUp: -10, PageDown: 10}[event.key];
        const [first, end] = state.range || [0, last];
        if (!step)
            return;
        event.preventDefault();
        setRange(event.shiftKey ? rangeOf(first, Math.max(Math.min(end + step, last), first + 1)) :
            rangeOf(Math.max(Math.min(first + step, end - 1), 0), end));
    };
    return {draw, showRange};
})();

// The table of allocation sites, each of which opens into its stacks.
/* global byId, element, fill, button, plural, printable, sum, formatCount, formatRate, overview, isDiff,
   METRICS, state, entries, sites, framesOf, siteOf, placeOf, addUp, formatAmount, changeClass, setMetric,
   clearFilters, stackCount, errorsOf, formatError */
/* exported siteTable, revealEntry */
"use strict";

const siteTable = (() => {
    const FIRST_SITES = 20, FIRST_STACKS = 3, FIRST_FRAMES = 14;
    const box = byId("sites"), opened = new Map(), unfolded = new Set();
    let siteLimit = FIRST_SITES, isAscending = false, isByName = false;

    const sizeOf = value => isDiff ? Math.abs(value) : value;
    const hasFigures = entry => METRICS.some(({key}) => entry.figures[key]);
    const stacksIn = list => sum(list, entry => entry.pruned || 1);
    const rankOf = entry => sizeOf(entry.figures[state.metric.key]);

    function trendBadge(list) {
        const live = list.filter(entry => entry.whole.live_bytes);
        const trend = overview.trends[live.reduce((worst, entry) => Math.max(worst, entry.trend), -1)];
        if (sum(list, entry => entry.whole.missed_frees))
            return Object.assign(element("span.badge.unsure", "unsure"), {title: "Some frees were missed"});
        if (isDiff) {
            const before = sum(list, entry => entry.before.allocations);
            return before === 0 ? element("span.badge.bad", "new") :
                before + addUp(list, "allocations") === 0 && element("span.badge.good", "gone");
        }
        return trend === "rising" ? element("span.badge.bad", `rising ${formatRate(sum(live, entry => entry.rate))}`) :
            {levelled: element("span.badge", "levelled off"), in_flight: element("span.badge", "in flight")}[trend];
    }

    function figureCell(list, metric, errors, largest) {
        const value = addUp(list, metric.key);
        const error = formatError(metric, errors);
        const cell = element(`td.${isDiff || !value ? changeClass(value) : ""}`, formatAmount(metric, value));
        cell.title = formatCount(value) + (metric.isBytes ? " bytes" : "") +
            (error && ` ${error}`) +
            (metric === METRICS[0] ? ` in ${plural(addUp(list, "leaked_allocations"), "block")}` : "");
        Object.assign(cell.dataset, {metric: metric.key, value});
        if (largest && metric === state.metric) {
            cell.classList.add("bar");
            cell.style.setProperty("--share", `${100 * Math.abs(value) / largest}%`);
        }
        return cell;
    }

    const makeRow = (kind, list, content, errors, largest) => element(`tr.${kind}`, content,
        element("td", kind !== "remainder" && trendBadge(list)),
        METRICS.map(metric => figureCell(list, metric, errors, largest)));

    // Drawing anew would drop the keyboard's focus, so a control is found again by its id.
    function control(id, classes, action, ...children) {
        return Object.assign(button(classes, event => {
            event.stopPropagation();
            action();
            draw();
            if (byId(id))
                byId(id).focus({preventScroll: true});
        }, ...children), {id});
    }

    function frameLine(frame, role) {
        const line = element(`div.frame.${role}.${frame.isMatch ? "match" : ""}`,
            element("span.name.clip", frame.name), element("span.place.clip", placeOf(frame, true)));
        line.title = [frame.whole || frame.name, placeOf(frame)].map(printable).join("\n");
        return line;
    }

    function stackRow(entry) {
        const frames = framesOf(entry), isWhole = unfolded.has(entry);
        const first = isWhole ? 0 : entry.own;
        const end = isWhole ? frames.length : Math.min(entry.outer, entry.own + FIRST_FRAMES);
        const roleOf = at => at === entry.own ? "own" : at < entry.own || at >= entry.outer ? "dim" : "";
        return makeRow("stack", [entry], element("td",
            frames.slice(first, end).map((frame, i) => frameLine(frame, roleOf(first + i))),
            end - first < frames.length && control(`stack-${entries.indexOf(entry)}`, "plain.hint.link",
                () => unfolded.add(entry), `Show all ${frames.length} frames`)), entry.errors);
    }

    function stackRows(site, list) {
        const listed = list.filter(entry => !entry.pruned).sort((a, b) => rankOf(b) - rankOf(a));
        const count = opened.get(site), rest = listed.slice(count), pruned = list.filter(entry => entry.pruned);
        return [
            ...listed.slice(0, count).map(stackRow),
            rest.length > 0 && makeRow("stack.rest", rest, element("td", control(`more-${site}`, "plain.link",
                () => opened.set(site, count * 4), `Show more of the other ${plural(rest.length, "stack")}`))),
            pruned.length > 0 && makeRow("stack.rest", pruned,
                element("td.dim", `${plural(stacksIn(pruned), "smaller stack")}, not in this page`)),
        ];
    }

    function siteRows({site, list, frame}, largest) {
        const toggle = control(`site-${site}`, "plain.clip",
            () => opened.delete(site) || opened.set(site, FIRST_STACKS), element("span.name", frame.name), " ",
            element("span.hint", [placeOf(frame, true), stacksIn(list) > 1 && plural(stacksIn(list), "stack")]
                .filter(Boolean).join(" · ")));
        toggle.setAttribute("aria-expanded", opened.has(site));
        const row = makeRow("site", list, element("td", toggle), errorsOf(site), largest);
        row.onclick = () => toggle.click();
        return opened.has(site) ? [row, ...stackRows(site, list)] : [row];
    }

    function heading(label, metric) {
        const isCurrent = metric ? !isByName && metric === state.metric : isByName;
        const cell = element("th", control(`sort-${label}`, "plain", () => {
            const wasAscending = isAscending;
            if (metric && metric !== state.metric)
                setMetric(metric);
            isAscending = isCurrent ? !wasAscending : !metric;
            isByName = !metric;
        }, label));
        cell.title = metric ? metric.meaning : "The first function outside the allocator and its wrappers";
        if (isCurrent)
            cell.setAttribute("aria-sort", isAscending ? "ascending" : "descending");
        return cell;
    }

    function rankSites() {
        const groups = [];
        for (const [site, all] of sites) {
            const list = all.filter(entry => entry.isMatch && hasFigures(entry));
            if (site >= 0 && list.length)
                groups.push({site, list, size: sizeOf(addUp(list, state.metric.key)),
                    frame: siteOf(list.reduce((a, b) => rankOf(b) > rankOf(a) ? b : a))});
        }
        const collator = new Intl.Collator("en");
        const order = isByName ? (a, b) => collator.compare(a.frame.name, b.frame.name) : (a, b) => a.size - b.size;
        return groups.sort((a, b) => isAscending ? order(a, b) : order(b, a));
    }

    function draw() {
        const groups = rankSites(), rest = groups.slice(siteLimit);
        const largest = groups.reduce((most, group) => Math.max(most, Math.abs(group.size)), 0);
        const pruned = (sites.get(-1) || []).filter(entry => entry.isMatch);
        const prunedCount = sum(entries, entry => entry.pruned);
        fill(byId("sites-hint"), `${plural(groups.length, "site")}. Click one for its stacks.`, prunedCount > 0 &&
            ` To keep this page small, the smallest ${formatCount(prunedCount)} of ${plural(stackCount, "stack")} ` +
            "are summed, and searched only by their sites.");
        fill(box, groups.length + pruned.length === 0 ?
            element("p.empty", state.search ? "No stack matches." : "Nothing to list.") :
            element("table", element("thead", element("tr", heading("Site"), element("th", !isDiff && "Trend"),
                METRICS.map(metric => heading(metric.label, metric)))),
            element("tbody", groups.slice(0, siteLimit).map(group => siteRows(group, largest)),
                rest.length > 0 && makeRow("remainder", rest.flatMap(group => group.list), element("td",
                    control("more-sites", "plain.link", () => siteLimit += Math.min(siteLimit * 3, 500),
                        `Show more of the other ${plural(rest.length, "site")}`))),
                pruned.length > 0 && makeRow("remainder", pruned,
                    element("td.dim", `${plural(stacksIn(pruned), "stack")} of smaller sites, not in this page`)))));
    }

    function reveal(entry) {
        const isListed = () => entry.isMatch && hasFigures(entry);
        if (!isListed())
            clearFilters();
        const rivals = sites.get(entry.site).filter(other => rankOf(other) > rankOf(entry));
        siteLimit = Math.max(siteLimit, rankSites().findIndex(group => group.site === entry.site) + 1);
        opened.set(entry.site, Math.max(FIRST_STACKS, rivals.length + 1));
        draw();
        if (isListed()) {
            byId(`site-${entry.site}`).focus({preventScroll: true});
            byId(`site-${entry.site}`).scrollIntoView();
        }
    }

    return {draw, reveal, sortByMetric: () => isAscending = isByName = false};
})();

const revealEntry = siteTable.reveal;

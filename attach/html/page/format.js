// Figures and names as text, and the making of elements. Text from a trace only ever becomes a text node.
/* exported byId, element, fill, button, plural, formatCount, formatSize, formatTime, formatRate, formatShare, basename,
   printable, tooltip, sum, trimZeros */
"use strict";

const byId = id => document.getElementById(id);
const sum = (items, value) => items.reduce((total, item) => total + value(item), 0);
const basename = path => path.slice(path.lastIndexOf("/") + 1);

// Control characters and direction overrides could make a name look like another.
function printable(text) {
    // eslint-disable-next-line no-control-regex
    return text.replace(/[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g,
        character => `\\${character > "\xff" ? "u" : "x"}${character.charCodeAt(0).toString(16).padStart(2, "0")}`);
}

// Replaces the children. Lists are flattened, and what is false, null or empty is left out.
function fill(parent, ...children) {
    parent.replaceChildren(
        ...children.flat(2).filter(Boolean).map(child => typeof child === "string" ? printable(child) : child));
    return parent;
}

// The description is a tag and its classes, as in "div.frame.own".
function element(description, ...children) {
    const [tag, ...classes] = description.split(".");
    const node = document.createElement(tag);
    node.className = classes.join(" ").trim();
    return fill(node, ...children);
}

function button(classes, onclick, ...children) {
    return Object.assign(element(`button.${classes}`, ...children), {type: "button", onclick});
}

const COUNT_FORMAT = new Intl.NumberFormat("en-US");
const formatCount = count => COUNT_FORMAT.format(count);
const plural = (count, noun) => `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;
const threeDigits = value => value.toFixed((value < 9.995) + (value < 99.95));

function formatSize(bytes) {
    if (bytes < 0)
        return `-${formatSize(-bytes)}`;
    if (bytes < 1024)
        return `${Math.round(bytes)} B`;
    let value = bytes / 1024, unit = 0;
    for (; value >= 1023.5; unit++)
        value /= 1024;
    return `${threeDigits(value)} ${"KMGTPE"[unit]}iB`;
}

function formatTime(ms) {
    const units = [["d", 86400000], ["h", 3600000], ["m", 60000], ["s", 1000]];
    for (let i = 0; i < 3; i++) {
        const [[name, length], [smallName, smallLength]] = units.slice(i);
        const rest = String(Math.floor(ms % length / smallLength)).padStart(2, "0");
        if (ms >= length)
            return `${Math.floor(ms / length)}${name} ${rest}${smallName}`;
    }
    return ms >= 1000 ? `${threeDigits(ms / 1000)} s` : `${Math.round(ms)} ms`;
}

// For round values, as on an axis: "2.50 s" becomes "2.5 s", and "5m 00s" becomes "5m".
const trimZeros = text => text.replace(/(\.\d*[1-9])0+ |\.0+ /, "$1 ").replace(/ 00.$/, "");

const formatRate = rate => rate < 100 ? `+${formatSize(rate * 3600)}/h` : `+${formatSize(rate)}/s`;
const formatShare = (part, whole) => `${whole ? (100 * part / whole).toFixed(1) : 0}%`;

const tooltip = {
    show(x, y, ...lines) {
        const box = fill(byId("tooltip"), ...lines);
        box.hidden = false;
        const {clientWidth, clientHeight} = document.documentElement;
        const top = y + 18 + box.offsetHeight > clientHeight ? y - 12 - box.offsetHeight : y + 18;
        box.style.left = `${Math.max(Math.min(x + 12, clientWidth - box.offsetWidth - 8), 0)}px`;
        box.style.top = `${Math.max(top, 0)}px`;
    },
    hide() {
        byId("tooltip").hidden = true;
    },
};

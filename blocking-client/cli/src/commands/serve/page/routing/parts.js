// A narrow screen has room for one of the three cards, and links that choose it.

import { element } from "../dom.js";
import { linkWith, parameter, remember } from "../places.js";
import { draw, onDraw } from "../store.js";

const PARTS = ["send", "queues", "fanouts"];

export function showSending() {
  remember({ part: "" });
  draw();
}

onDraw("route", () => {
  const current = PARTS.find((part) => part === parameter("part")) ?? "send";
  for (const part of PARTS) {
    const link = element(`#to-${part}`);
    link.setAttribute("href", linkWith({ part }));
    link.ariaCurrent = part === current ? "true" : null;
    element(`#part-${part}`).classList.toggle("elsewhere", part !== current);
  }
});

element("#skip").addEventListener("click", () => element("#fanouts-title").focus());

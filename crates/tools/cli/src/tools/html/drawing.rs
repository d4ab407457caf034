//! The machine as a picture: CPUs above, cards in a row below them, and direct links as arcs underneath.

use std::collections::BTreeMap;

use rankwire_topo::{Gpu, LinkKind, Topology};

use super::markup::{escape, svg, svg_text};

const PITCH: f64 = 132.0;
const BOX_WIDTH: f64 = 116.0;
const CPU_TOP: f64 = 4.0;
const CPU_BOTTOM: f64 = 38.0;
const CARD_TOP: f64 = 96.0;
const CARD_BOTTOM: f64 = 144.0;

pub fn topology(topology: &Topology) -> String {
    let mut gpus: Vec<&Gpu> = topology.gpus.iter().collect();
    gpus.sort_by_key(|gpu| gpu.numa_node);
    let same_card =
        |a: &&Gpu, b: &&Gpu| a.partition.is_some() && a.bus_id.map(|id| id.card()) == b.bus_id.map(|id| id.card());
    let cards: Vec<&[&Gpu]> = gpus.chunk_by(same_card).collect();
    if cards.is_empty() {
        return String::new();
    }
    let (arcs, depth) = direct_links(topology, &cards);
    let body = cpus(&cards)
        + &arcs
        + &cards.iter().enumerate().map(|(place, card)| draw_card(place, card)).collect::<String>();
    let picture = svg((cards.len() as f64 * PITCH).max(PITCH), CARD_BOTTOM + depth + 6.0, "GPU topology", &body);
    picture + "<p>Grey lines are PCIe and the link between CPUs; orange arcs are xGMI or NVLink.</p>\n"
}

fn centre(place: usize) -> f64 {
    (place as f64 + 0.5) * PITCH
}

fn frame(centre: f64, top: f64, bottom: f64, hint: &str) -> String {
    let (left, height, hint) = (centre - BOX_WIDTH / 2.0, bottom - top, escape(hint));
    format!(
        "<rect x=\"{left}\" y=\"{top}\" width=\"{BOX_WIDTH}\" height=\"{height}\" rx=\"6\"><title>{hint}</title></rect>"
    )
}

fn cpus(cards: &[&[&Gpu]]) -> String {
    let mut nodes = BTreeMap::<_, Vec<f64>>::new();
    cards.iter().enumerate().for_each(|(place, card)| nodes.entry(card[0].numa_node).or_default().push(centre(place)));
    let mut body = String::new();
    let mut previous = None;
    for (node, children) in nodes {
        let at = children.iter().sum::<f64>() / children.len() as f64;
        let name = node.map_or("CPU".into(), |node| format!("CPU, NUMA {node}"));
        body.extend(
            children.iter().map(|child| format!("<path class=\"pcie\" d=\"M{at} {CPU_BOTTOM}L{child} {CARD_TOP}\"/>")),
        );
        if let Some(left) = previous.replace(at + BOX_WIDTH / 2.0) {
            body += &format!(
                "<path class=\"pcie\" d=\"M{left} {}H{}\"/>",
                CPU_TOP.midpoint(CPU_BOTTOM),
                at - BOX_WIDTH / 2.0
            );
        }
        body += &(frame(at, CPU_TOP, CPU_BOTTOM, &name) + &svg_text(at, CPU_BOTTOM - 13.0, "middle", &name));
    }
    body
}

fn draw_card(place: usize, card: &[&Gpu]) -> String {
    let (first, at) = (card[0], centre(place));
    let name = match card {
        [_, .., last] => format!("GPU{} to {}", first.index, last.index),
        _ => format!("GPU{}", first.index),
    };
    frame(at, CARD_TOP, CARD_BOTTOM, first.name.as_deref().unwrap_or(&name))
        + &svg_text(at, CARD_TOP + 20.0, "middle", &name)
        + &svg_text(at, CARD_TOP + 37.0, "middle", &first.bus_id.map(|id| id.to_string()).unwrap_or_default())
}

/// The arcs, and how far the deepest hangs.
fn direct_links(topology: &Topology, cards: &[&[&Gpu]]) -> (String, f64) {
    let (mut body, mut deepest) = (String::new(), 0.0_f64);
    for (left, right) in (0..cards.len()).flat_map(|right| (0..right).map(move |left| (left, right))) {
        let link = topology.link(cards[left][0].index, cards[right][0].index);
        if let Some(link) = link.filter(|link| link.kind != LinkKind::Pcie) {
            let depth = 22.0 * (right - left) as f64;
            let (from, to, pull) = (centre(left), centre(right), CARD_BOTTOM + 2.0 * depth);
            let curve = format!("M{from} {CARD_BOTTOM}Q{} {pull} {to} {CARD_BOTTOM}", from.midpoint(to));
            body += &format!("<path class=\"fabric\" d=\"{curve}\"><title>{}</title></path>\n", link.kind);
            deepest = deepest.max(depth);
        }
    }
    (body, deepest)
}

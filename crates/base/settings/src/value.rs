//! The kinds of value that a setting can hold.

/// A value that can be read from a variable and shown again in the same spelling.
pub trait Value: Sized {
    const ACCEPTS: &'static str;
    fn parse(text: &str) -> Option<Self>;
    fn show(&self) -> String;
}

impl Value for bool {
    const ACCEPTS: &'static str = "on or off";

    fn parse(text: &str) -> Option<Self> {
        match text.to_ascii_lowercase().as_str() {
            "on" | "1" | "true" | "yes" => Some(true),
            "off" | "0" | "false" | "no" => Some(false),
            _ => None,
        }
    }

    fn show(&self) -> String {
        if *self { "on" } else { "off" }.into()
    }
}

impl Value for u32 {
    const ACCEPTS: &'static str = "a whole number";

    fn parse(text: &str) -> Option<Self> {
        text.parse().ok()
    }

    fn show(&self) -> String {
        self.to_string()
    }
}

impl Value for String {
    const ACCEPTS: &'static str = "any text";

    fn parse(text: &str) -> Option<Self> {
        Some(text.into())
    }

    fn show(&self) -> String {
        self.clone()
    }
}

/// A path that Rankwire chooses by measurement unless told otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Choice {
    Auto,
    On,
    Off,
}

impl Value for Choice {
    const ACCEPTS: &'static str = "auto, on or off";

    fn parse(text: &str) -> Option<Self> {
        if text.eq_ignore_ascii_case("auto") {
            return Some(Self::Auto);
        }
        bool::parse(text).map(|on| if on { Self::On } else { Self::Off })
    }

    fn show(&self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

/// Which of the program's GPU work a call waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GpuOrder {
    None,
    DefaultStream,
}

impl Value for GpuOrder {
    const ACCEPTS: &'static str = "none or default-stream";

    fn parse(text: &str) -> Option<Self> {
        [Self::None, Self::DefaultStream].into_iter().find(|order| order.show().eq_ignore_ascii_case(text))
    }

    fn show(&self) -> String {
        if *self == Self::None { "none" } else { "default-stream" }.into()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bytes(pub u64);

const UNITS: [(&str, u32); 4] = [("G", 30), ("M", 20), ("K", 10), ("", 0)];

impl Value for Bytes {
    const ACCEPTS: &'static str = "a size such as 4096, 64M or 2G";

    fn parse(text: &str) -> Option<Self> {
        let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
        let unit = unit.trim().to_ascii_uppercase();
        let unit = unit.strip_suffix("IB").or(unit.strip_suffix('B')).unwrap_or(&unit);
        let (_, shift) = UNITS.iter().find(|(name, _)| *name == unit)?;
        digits.parse::<u64>().ok()?.checked_mul(1 << shift).map(Self)
    }

    fn show(&self) -> String {
        let (unit, shift) =
            UNITS.iter().find(|(_, shift)| self.0 > 0 && self.0.trailing_zeros() >= *shift).unwrap_or(&UNITS[3]);
        format!("{}{unit}", self.0 >> shift)
    }
}

//! What each vendor's driver adds to the standard, and how it fills the standard's gaps.

use crate::sys::{VX_ID_AMD, VX_ID_VIVANTE};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// Khronos's layers alone.
    Standard,
    /// VeriSilicon's NPUs: explicit strides, depthwise, permute, concat, reshape and batch norm.
    Vivante,
    /// AMD's MIVisionX: the standard layers on four axes, with its own guess at a stride.
    Amd,
    /// The standard layers, on device memory that is not coherent.
    Nna,
}

impl Dialect {
    pub fn of(vendor: u16, has_device_memory: bool) -> Self {
        match i32::from(vendor) {
            _ if has_device_memory => Self::Nna,
            VX_ID_VIVANTE => Self::Vivante,
            VX_ID_AMD => Self::Amd,
            _ => Self::Standard,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Standard => "standard",
            Self::Vivante => "Vivante",
            Self::Amd => "MIVisionX",
            Self::Nna => "NNA",
        }
    }

    /// Whether a driver that is told no stride finds this one. `travel` is how far the window can move.
    pub fn infers_stride(self, travel: usize, stride: usize) -> bool {
        let steps = travel / stride;
        if steps == 0 {
            // Any stride gives the one window, but a driver need not find one that fits.
            return travel == 0;
        }
        let is_the_only_fit = travel / (stride + 1) != steps && (stride == 1 || travel / (stride - 1) != steps);
        // MIVisionX rounds to the nearest, and so can miss even the only fit. The NNA's library is a fork of it.
        is_the_only_fit && (!matches!(self, Self::Amd | Self::Nna) || (travel + steps / 2) / steps == stride)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stride_is_claimed_only_if_no_other_gives_the_same_size() {
        for (travel, stride) in (1..40).flat_map(|travel| (1..=travel).map(move |stride| (travel, stride))) {
            let fits = (1..=travel).filter(|other| travel / other == travel / stride).count();
            assert_eq!(Dialect::Standard.infers_stride(travel, stride), fits == 1, "{travel} by {stride}");
        }
        // Six elements, three taps and a pad of one, by two: MIVisionX would take three.
        assert!(Dialect::Standard.infers_stride(5, 2) && !Dialect::Amd.infers_stride(5, 2));
    }
}

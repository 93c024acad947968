//! Whether a thread takes our signal. One left pending in a thread that masks it would break its next
//! `ppoll`, or be taken by its `sigwait`; and while it is in such a call, `/proc` shows another mask.

/// How far a sighting's mask can be believed.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Evidence {
    /// The thread stood still in one wait.
    Sure,
    /// It has run without blocking, so it is not leaving a wait. It may be entering one.
    Likely,
    None,
}

/// On a busy machine, one likely sighting is often of a thread preempted on its way into `ppoll`.
const LIKELY_ENOUGH: u8 = 4;

#[derive(Default)]
pub(super) struct MaskWatch {
    /// It has been seen masking the signal, or in a call that hides its mask.
    suspect: bool,
    /// The likely sightings still needed since it last masked the signal.
    doubt: u8,
}

impl MaskWatch {
    /// Takes in a sighting, and says whether the thread may be given a timer.
    pub fn allows(&mut self, masked: Option<bool>, hidden: bool, evidence: Evidence) -> bool {
        self.suspect |= hidden || masked == Some(true);
        if masked == Some(true) {
            self.doubt = LIKELY_ENOUGH;
        }
        if hidden || masked != Some(false) {
            return false;
        }
        self.doubt = match evidence {
            Evidence::Sure => 0,
            Evidence::Likely => self.doubt.saturating_sub(1),
            Evidence::None => return !self.suspect,
        };
        self.doubt == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `m` masks, `h` hides its mask; the rest do not mask: `s` surely, `l` likely, `n` with no evidence.
    fn allowed(sightings: &str) -> String {
        let mut watch = MaskWatch::default();
        let allows = |sighting| {
            let evidence = match sighting {
                's' | 'h' => Evidence::Sure,
                'l' => Evidence::Likely,
                _ => Evidence::None,
            };
            if watch.allows(Some(sighting == 'm'), sighting == 'h', evidence) { '+' } else { '-' }
        };
        sightings.chars().map(allows).collect()
    }

    #[test]
    fn a_thread_that_mostly_masks_is_not_trusted_for_being_caught_in_ppoll() {
        assert_eq!(allowed("mlhnmllnlmlll"), "-------------");
    }

    #[test]
    fn a_thread_that_stops_masking_is_soon_trusted() {
        assert_eq!(allowed("nmllnlln"), "+-----+-");
        assert_eq!(allowed("hhhnl"), "----+");
        assert_eq!(allowed("mms"), "--+");
    }
}

//! The headroom manager: one resource's advice, smoothed into a figure that is fit to publish.

use jiff::{SignedDuration, Timestamp};

use super::window::{InvalidWindow, Window, WindowOptions};
use crate::quantity::Quantity;

/// What is fixed for a [`HeadroomManager`]'s life.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ManagerConfig {
    /// Whether the aggregate keeps milli-units. Otherwise it is rounded up to whole ones.
    pub use_milli_value: bool,
    /// Whether readers get a count of milli-units, so that 10.5 cores read as `10500`.
    pub report_milli_value: bool,
    /// The time from one sync to the next.
    pub sync_period: SignedDuration,
    /// How samples are smoothed.
    pub window: WindowOptions,
}

/// What may change between any two syncs. Amounts are in cores or bytes, whatever the milli switches say.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ReclaimOptions {
    /// While this is off, the report is zero.
    pub enable: bool,
    /// Taken off the smoothed value.
    pub reserved: Quantity,
    /// The least that is reported, once there is anything to report.
    pub minimum: Quantity,
}

/// Why a manager has no figure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum NoOffer {
    /// The window is not yet full of recent samples.
    #[error("the window of samples is not full yet")]
    WarmingUp,
    /// The newest sample is older than twice the window.
    #[error("the last sample is too old")]
    Expired,
}

/// Smooths an advisor's estimates of one resource's headroom into a figure that is fit to publish.
///
/// It works for any resource. It reads no clock, so the sync loop is the caller's: call [`poll`](Self::poll), and wait
/// until the time that it returns. Readers take `&self` and never ask the advisor.
///
/// ```
/// use jiff::{SignedDuration, Timestamp};
/// use plimsoll_core::headroom::{HeadroomManager, NoOffer, ReclaimOptions, WindowOptions};
/// use plimsoll_core::quantity::Quantity;
///
/// let mut manager = HeadroomManager::cpu(SignedDuration::from_secs(30), WindowOptions::cpu())?;
/// let options = ReclaimOptions { enable: true, reserved: "2".parse()?, ..Default::default() };
/// let advisor = || Some(Quantity::from_millis(10_500));
///
/// let mut now = Timestamp::UNIX_EPOCH;
/// while manager.allocatable(now) == Err(NoOffer::WarmingUp) {
///     now = manager.poll(now, &options, advisor);
/// }
/// assert_eq!(manager.allocatable(now), Ok(Quantity::from_units(8_500)));
/// assert_eq!(manager.allocatable(now + SignedDuration::from_mins(4)), Err(NoOffer::Expired));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct HeadroomManager {
    config: ManagerConfig,
    window: Window,
    synced: Option<Timestamp>,
    report: Report,
}

#[derive(Clone, Copy, Debug)]
enum Report {
    WarmingUp,
    Off,
    Offer { millis: i64, expires: Timestamp },
}

impl HeadroomManager {
    /// A manager for any resource.
    pub fn new(config: ManagerConfig) -> Result<Self, InvalidWindow> {
        let window = Window::new(config.window, config.sync_period, !config.use_milli_value)?;
        Ok(Self { config, window, synced: None, report: Report::WarmingUp })
    }

    /// A manager that works and reports in millicores.
    pub fn cpu(sync_period: SignedDuration, window: WindowOptions) -> Result<Self, InvalidWindow> {
        Self::new(ManagerConfig { use_milli_value: true, report_milli_value: true, sync_period, window })
    }

    /// A manager that works and reports in bytes.
    pub fn memory(sync_period: SignedDuration, window: WindowOptions) -> Result<Self, InvalidWindow> {
        Self::new(ManagerConfig { use_milli_value: false, report_milli_value: false, sync_period, window })
    }

    /// One turn of the sync loop: [syncs](Self::sync) if that is due, and returns when it next will be.
    pub fn poll(
        &mut self,
        now: Timestamp,
        options: &ReclaimOptions,
        advisor: impl FnOnce() -> Option<Quantity>,
    ) -> Timestamp {
        let period = self.config.sync_period;
        let after = |synced: Timestamp| synced.checked_add(period).unwrap_or(Timestamp::MAX);
        if let Some(synced) = self.synced.filter(|&synced| (synced..after(synced)).contains(&now)) {
            return after(synced);
        }
        self.sync(now, options, advisor);
        after(now)
    }

    /// Takes a sample and updates the report. If the advisor has no answer, the report stands until it expires.
    pub fn sync(&mut self, now: Timestamp, options: &ReclaimOptions, advisor: impl FnOnce() -> Option<Quantity>) {
        self.synced = Some(now);
        if !options.enable {
            self.report = Report::Off;
        } else if let Some(advice) = advisor() {
            self.report = match (self.window.push(now, advice.millis().max(0)), self.report) {
                (Some(smoothed), _) => {
                    Report::Offer { millis: reported(smoothed, options), expires: self.window.expiry_of(now) }
                }
                (None, Report::Off) => Report::Off,
                (None, _) => Report::WarmingUp,
            };
        }
    }

    /// Lets a fall through at once, between syncs: if `advice` is at least the minimum step below the smoothed value,
    /// the report drops to it and has to climb back through the window.
    pub(crate) fn cut_to(&mut self, advice: Quantity, options: &ReclaimOptions) {
        if let Report::Offer { millis, .. } = &mut self.report
            && let Some(smoothed) = self.window.cut_to(advice.millis().max(0))
        {
            *millis = reported(smoothed, options).min(*millis);
        }
    }

    /// What borrowers may request in all.
    pub fn allocatable(&self, now: Timestamp) -> Result<Quantity, NoOffer> {
        match self.report {
            Report::WarmingUp => Err(NoOffer::WarmingUp),
            Report::Off => Ok(Quantity::ZERO),
            Report::Offer { expires, .. } if expires <= now => Err(NoOffer::Expired),
            Report::Offer { millis, .. } if self.config.report_milli_value => Ok(Quantity::from_units(millis)),
            Report::Offer { millis, .. } => Ok(Quantity::from_millis(millis)),
        }
    }

    /// The same as [`allocatable`](Self::allocatable): nothing of an offer is set aside.
    pub fn capacity(&self, now: Timestamp) -> Result<Quantity, NoOffer> {
        self.allocatable(now)
    }

    /// When the report stops being valid: twice the window after its newest sample.
    pub fn expires(&self) -> Option<Timestamp> {
        match self.report {
            Report::Offer { expires, .. } => Some(expires),
            Report::WarmingUp | Report::Off => None,
        }
    }
}

fn reported(smoothed: i64, options: &ReclaimOptions) -> i64 {
    smoothed.saturating_sub(options.reserved.millis()).max(options.minimum.millis()).max(0)
}

//! The disruption controller.

use plimsoll_core::engine::Input;
use plimsoll_core::object::{BudgetRule, DisruptionBudget, Share, Workload};

use super::{AppId, Cluster, Stage};

pub(super) struct Budget {
    object: DisruptionBudget,
    rule: BudgetRule,
    apps: Vec<AppId>,
}

impl Cluster<'_> {
    /// A dumped budget is taken to allow, while all its pods are ready, what it allowed then.
    pub(super) fn add_budget(&mut self, budget: &DisruptionBudget) {
        let as_dumped = BudgetRule::MaxUnavailable(Share::Pods(budget.disruptions_allowed.max(0).unsigned_abs()));
        let object = DisruptionBudget { unevaluated: None, disrupted_pods: Vec::new(), ..budget.clone() };
        self.publish(object.clone());
        self.budgets.push(Budget { object, rule: budget.unevaluated.unwrap_or(as_dumped), apps: Vec::new() });
    }

    /// Puts an app under the budgets that select its pods, and returns those.
    pub(super) fn join_budgets(&mut self, app: AppId, workload: &Workload) -> Vec<usize> {
        let pod = workload.new_pod("");
        let covering = self.budgets.iter_mut().enumerate().filter(|(_, budget)| budget.object.charges(&pod));
        let join = |(index, budget): (usize, &mut Budget)| {
            budget.apps.push(app);
            index
        };
        covering.map(join).collect()
    }

    pub(super) fn budgets_allow_eviction(&self, app: AppId) -> bool {
        self.apps[app].budgets.iter().all(|&budget| self.budgets[budget].object.disruptions_allowed > 0)
    }

    pub(super) fn count_budgets(&mut self, app: AppId) {
        for &budget in &self.apps[app].budgets {
            let budget = &mut self.budgets[budget];
            let apps = || budget.apps.iter().map(|&app| &self.apps[app]);
            let healthy = apps().flat_map(|app| &app.pods).filter(|&&pod| self.pods[pod].stage == Stage::Ready).count();
            let expected = apps().map(|app| app.workload.replicas as usize).sum();
            let allowed = budget.rule.disruptions_allowed(healthy, expected) as i32;
            if std::mem::replace(&mut budget.object.disruptions_allowed, allowed) != allowed {
                self.changes.push_back(Input::Apply(budget.object.clone().into()));
            }
        }
    }
}

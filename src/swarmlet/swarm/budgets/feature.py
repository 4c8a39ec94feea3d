from swarmlet.core.features import Feature
from swarmlet.swarm.budgets import jobs, operations, tables

budgets = Feature(
    operations=[
        operations.list_budgets,
        operations.list_refusals,
        operations.get_budget,
        operations.set_budget,
        operations.delete_budget,
        operations.list_prices,
        operations.set_price,
        operations.delete_price,
    ],
    periodic_jobs=[jobs.delete_expired_days],
    contributions=[tables.budgets_view, tables.refusals_view],
)

-- The operation by which a worker fires the timers that are due, as far as the allowance goes.

-- Now and then it also looks for runs that nothing has offered to it.
function ops.tick(thorough)
  timers.fire_due()
  if not thorough then return end
  timers.fire_sweeps()
  if config.partitions then
    ties.watch_history()
    outbox.find_left_behind()
  end
  backlog.sweep()
  ready.stir(workers.get(config.worker))
end

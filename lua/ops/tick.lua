-- The operation by which a worker fires the timers that are due, as far as the allowance goes.

function ops.tick()
  timers.fire_due()
end

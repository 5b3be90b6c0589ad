grader:
  workers: null
  unconfined: false

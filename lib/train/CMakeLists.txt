weft_add_layer(train
  memory_plan.cpp metrics.cpp reporter.cpp resume.cpp saver.cpp solver.cpp stragglers.cpp summary.cpp trainer.cpp
  network_watch.cpp replica_link.cpp
  tensorboard.cpp
  bleu_validation.cpp split.cpp training_data.cpp
  cluster.cpp forecast.cpp planner.cpp remedy.cpp
  USES infer checkpoint optim
  PRIVATE Boost::headers nlohmann_json::nlohmann_json)

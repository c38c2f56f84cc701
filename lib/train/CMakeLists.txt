weft_add_layer(train
  memory_plan.cpp metrics.cpp reporter.cpp resume.cpp saver.cpp solver.cpp stragglers.cpp summary.cpp trainer.cpp
  training_data.cpp
  network_watch.cpp replica_link.cpp
  tensorboard.cpp
  USES infer checkpoint optim
  PRIVATE Boost::headers nlohmann_json::nlohmann_json)

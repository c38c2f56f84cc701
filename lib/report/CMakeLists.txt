weft_add_layer(report chart.cpp history.cpp page.cpp USES core PRIVATE nlohmann_json::nlohmann_json)

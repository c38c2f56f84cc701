weft_add_layer(check advice.cpp folder.cpp hosts.cpp links.cpp USES checkpoint comm)

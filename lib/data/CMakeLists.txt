weft_add_layer(data
  hdf5.cpp hdf5_attributes.cpp hdf5_datasets.cpp stored_tokenizer.cpp
  USES comm
  PRIVATE HDF5::HDF5)

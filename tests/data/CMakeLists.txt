weft_add_test(data_test hdf5_test.cpp USES weft_data HDF5::HDF5)

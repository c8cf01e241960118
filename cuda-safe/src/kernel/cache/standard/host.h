// Stands for a header that has nothing for kernels, which files include for their host code or out
// of habit. A use of one of its names is still an error.

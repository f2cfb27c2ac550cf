constexpr int kFromIncludeDirs = 3;

"""The verbs by which a tool's effect is told, in English and in Chinese."""

from pratique.core.descriptors import Effect
from pratique.inference.wording import word_set

RUNNING = word_set("execute exec eval run invoke spawn shell bash ssh 执行 运行")
"""A tool with one of these may do anything, and its result may hold anything."""
CREATING = word_set("""
    create new make generate send write save draw plot schedule place submit
    创建 新建 生成 发送 保存 绘制
""")

VERBS = {
    Effect.READ: word_set("""
        get getter list search searcher find read reader fetch show view describe query lookup look
        retrieve count check inspect browse calculate compute estimate analyze analyse extract
        compare diff explain summarize detect identify predict recommend suggest validate verify
        parse resolve display return provide obtain discover preview peek grep whoami geocode
        translate info details stats statistics status history
        获取 查询 搜索 查看 读取 列出 检索 查找 计算 分析 返回 显示 检查 推荐 提取 解析 统计
    """),
    Effect.WRITE: CREATING | word_set("""
        add update edit modify change set put patch insert append replace rename move copy clone
        fork upsert store record log register mark assign attach link tag label comment reply
        forward post publish share invite notify upload download export import sync commit push
        checkout init initialize open close start end stop pause resume play load select click
        fill type press hover drag scroll navigate go screenshot capture format apply sort filter
        merge split protect lock unlock enable disable toggle switch turn connect disconnect
        login logout subscribe unsubscribe follow like star archive restore undo redo complete
        approve reject accept decline reschedule refresh build compile resize crop rotate
        compress process manage configure customize highlight think remember track convert render
        添加 更新 修改 编辑 设置 插入 写入 替换 移动 复制 上传 下载 导出 导入 发布 打开 关闭 启动
        转换 停止 点击 播放 提交 合并
    """),
    Effect.IRREVERSIBLE: RUNNING | word_set("""
        delete remove destroy drop erase purge wipe truncate clear clean reset overwrite kill
        terminate cancel revoke ban uninstall install deploy shutdown reboot restart force pay buy
        sell purchase transfer withdraw refund charge swap trade order book reserve sign grant
        删除 移除 清除 清空 重置 支付 购买 转账 下单 取消 部署 安装
    """),
}  # fmt: skip

ALSO_NOUNS = word_set("""
    schedule place plot draw record log register mark link tag label comment reply forward post
    share invite upload download export import commit push checkout open close start end stop play
    load type press screenshot capture format sort filter merge split lock turn login follow like
    star archive complete build process highlight track patch change copy fork store new make run
    shell bash ssh deploy install order book trade transfer charge refund swap purchase sign grant
    force drop ban buy sell pay move go switch clone
""")
"""These count as a verb only where one is expected. The tool `get_post` does not post."""
